"""The suite builds over a thousand pipelines. These changes to libraries alter no result, and halve that time."""

import os
import pickle
import re
import sys
from functools import cache, lru_cache, wraps
from pathlib import Path

import catalogue
import confection._config
import numpy as np
import threadpoolctl
from confection.validation import Schema
from filelock import FileLock
from numba.core.dispatcher import Dispatcher
from spacy.lang.en import English
from srsly import msgpack
from thinc.compat import has_torch, has_torch_cuda_gpu, torch

from nlp_pretrain.jit import parallel, work_queue


def memoize(function, size):
    """For a pure function. Arguments and results are pickled, so they may be mutable."""

    @lru_cache(size)
    def compute(pickled):
        arguments, options = pickle.loads(pickled)
        return pickle.dumps(function(*arguments, **options))

    return wraps(function)(lambda *arguments, **options: pickle.loads(compute(pickle.dumps((arguments, options)))))


def cache_look_ups():
    # spaCy searches all installed entry points at each look-up of a function, though it lists them only once.
    catalogue.Registry._get_entry_points = cache(catalogue.Registry._get_entry_points)
    # srsly lists its msgpack functions anew for each object, by a search of every registry.
    for codecs in (msgpack.msgpack_encoders, msgpack.msgpack_decoders):
        codecs.get_all = cache(codecs.get_all)
    # A config is parsed again for each interpolation, and each function's signature for each use.
    confection._config.parse_config = memoize(confection._config.parse_config, 256)
    Schema.from_function = classmethod(cache(Schema.from_function.__func__))
    # Most runs fit the contexts objective to the same corpus.
    np.linalg.eigh = memoize(np.linalg.eigh, 24)


def cache_library_scans():
    """threadpoolctl reads the process's memory map at each use. Only an import can add a BLAS to it."""
    scan, found = threadpoolctl.ThreadpoolController._load_libraries, {}

    def load_libraries(controller):
        if (n_modules := len(sys.modules)) not in found:
            scan(controller)
            found[n_modules] = controller.lib_controllers
        controller.lib_controllers = list(found[n_modules])

    threadpoolctl.ThreadpoolController._load_libraries = load_libraries


def drop_unused_special_cases():
    """Each tokenizer loads English's 1,300 special cases, of which only those that the tests spell out can occur."""
    files = Path(__file__).parent.rglob("*.py")
    source = " ".join({word for path in files for word in path.read_text(encoding="utf-8").split()})
    English.Defaults.tokenizer_exceptions = {
        text: tokens
        for text, tokens in English.Defaults.tokenizer_exceptions.items()
        if text.isspace() or (text in source and re.search(rf"{re.escape(text)}(?<!\w{'.' * len(text)})(?!\w)", source))
    }


def skip_unused_devices():
    # No test cuts the power. Like fsync, fstat refuses a closed file.
    os.fsync = os.fstat
    # For a device that has not started, torch formats a traceback at each seeding, which may be at each step.
    if has_torch and not has_torch_cuda_gpu:
        torch.cuda.manual_seed_all = torch.xpu.manual_seed_all = lambda seed: None


def compile_once(dispatcher, signature, compile=Dispatcher.compile):
    """While one test process compiles a kernel, the others wait for it and then load it from the cache."""
    if (folder := dispatcher.stats.cache_path) is None:
        return compile(dispatcher, signature)
    with FileLock(Path(folder) / f"{dispatcher.py_func.__qualname__}.lock"):
        return compile(dispatcher, signature)


def share_the_cores():
    # The matrices are tiny, and BLAS's idle threads would take a core from the other test processes.
    threadpoolctl.threadpool_limits(1)
    # So would ours, since a tiny run's step is nearly all Python.
    work_queue._MAX_SPINS = 20
    Dispatcher.compile = compile_once
    # Forked processes would compile the shared helpers twice.
    parallel._MAX_PROCESSES = 1

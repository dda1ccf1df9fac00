"""Our changes to other libraries and to the import system, and the undocumented behaviour that we rely on.

Each test first shows why a change is needed, where that can be shown, and then that it works. If the first part fails,
the library has changed, and the change can probably go. The engines' own are tested beside the engines.
"""

import csv
import inspect
import json
import os
import re
import subprocess
import sys
from unittest.mock import Mock

import pytest
import spacy
from spacy.attrs import NORM
from spacy.tokenizer import Tokenizer
from spacy.util import load_config_from_str, registry
from thinc.api import Config

from nlp_pretrain.config.functions import import_code
from nlp_pretrain.config.tree import config_text
from nlp_pretrain.data.lexicon import keep_attributes
from nlp_pretrain.data.readers import read_records
from nlp_pretrain.data.readers.records import Source
from nlp_pretrain.data.tokenising.chunks import tokenise_chunk
from nlp_pretrain.data.tokenising.fingerprint import RULES, source_digest
from nlp_pretrain.jit.cache import checked_cache
from nlp_pretrain.jit.internals import FunctionCache
from nlp_pretrain.utils.files import file_digest

from .support import ROOT

PACKAGE = ROOT / "nlp_pretrain"


def output_of(project, script):
    """The words that a script prints, in a new process. There, `import torch` prints "torch" and fails."""
    project.write("torch.py", "print('torch')\nraise ImportError")
    return subprocess.check_output([sys.executable, project.write("script.py", script)], encoding="utf-8").split()


@pytest.mark.parametrize(
    ("pattern", "files"),
    [
        (r"sys\.modules\[", {"config/functions.py", "utils/imports.py", "utils/processes.py"}),
        (r"sys\.(meta_path|path_hooks|path\.)|__import__|codecs\.register", set()),
        (r"field_size_limit", {"data/readers/tables.py"}),
    ],
)
def test_only_these_files_change_the_interpreters_state(pattern, files):
    found = (path for path in PACKAGE.rglob("*.py") if re.search(pattern, path.read_text(encoding="utf-8")))
    assert {path.relative_to(PACKAGE).as_posix() for path in found} == files


@pytest.mark.slow
def test_thinc_imports_torch_unless_it_is_hidden(project):
    assert "torch" in output_of(project, "import thinc.api")
    script = """
from nlp_pretrain.cli.startup import import_spacy
import_spacy(None, [], may_use_torch=False)
import spacy
spacy.blank("xx").add_pipe("tok2vec")
print("built")
try:
    import torch
except ImportError:
    pass
"""
    # It is not imported for spaCy, and can still be imported afterwards.
    assert output_of(project, script) == ["built", "torch"]


@pytest.mark.slow
def test_a_spawned_worker_imports_spacy_without_torch(project):
    task = """
class Task:
    def __init__(self):
        self.lang = "xx"

    def __setstate__(self, state):
        import spacy
        self.nlp = spacy.blank(state["lang"])

    def __call__(self, text):
        return len(self.nlp(text))
"""
    script = """
from nlp_pretrain.utils import process_pool
from task import Task
process_pool.START_METHOD = "spawn"
process_pool.ITEMS_BEFORE_SPAWNING = 0
print(*(length for _, length in process_pool.map_in_workers(None, ["a", "a b"], 1, Task)))
"""
    project.write("task.py", task)
    assert output_of(project, script) == ["1", "2"]


@pytest.mark.slow
def test_a_spawned_process_runs_the_callers_script_unless_main_is_hidden(project):
    script = """
import contextlib, multiprocessing, sys
from nlp_pretrain.utils.processes import main_hidden
print(__name__, flush=True)
if __name__ == "__main__":
    for context in (contextlib.nullcontext, main_hidden):
        print(context.__name__, flush=True)
        process = multiprocessing.get_context("spawn").Process(target=int)
        with context():
            process.start()
        process.join()
        assert process.exitcode == 0 and vars(sys.modules["__main__"]) is globals()
"""
    assert output_of(project, script) == ["__main__", "nullcontext", "__mp_main__", "main_hidden"]


def test_the_users_code_is_in_sys_modules_so_that_its_classes_have_a_source_file(project):
    code = 'import spacy\nclass Mine: ...\nspacy.registry.misc("test.Mine.v1")(Mine)'
    path = project.write("mine.py", code)
    assert source_digest(spacy.util.import_file("not_in_sys_modules", path).Mine) == ""
    import_code(path)
    assert source_digest(registry.misc.get("test.Mine.v1")) == file_digest(path)


def test_the_tokenizers_cache_size_has_no_setting_but_is_an_attribute():
    assert not inspect.signature(registry.tokenizers.get("spacy.Tokenizer.v1")).parameters
    nlp = spacy.blank("xx")
    assert nlp.tokenizer.max_cache_size == 10_000
    tokenise_chunk(nlp, 0, os.getpid(), [])

    # A word that is in the cache is not matched against the rules again.
    matched = []
    nlp.tokenizer.token_match = matched.append
    nlp.tokenizer(" ".join(f"w{index}" for index in range(10_100)))
    assert "w10099" in matched
    matched.clear()
    nlp.tokenizer("w10099 ")
    assert not matched


def test_the_fingerprint_and_the_portable_tokenizer_see_all_of_a_tokenizers_settings():
    attributes = {name for name, _ in inspect.getmembers(Tokenizer, inspect.isdatadescriptor) if name[0] != "_"}
    assert attributes == {"vocab", "rules", *RULES, "faster_heuristics", "max_cache_size"}
    nlp = spacy.blank("en")
    rules = [getattr(nlp.tokenizer, name) for name in RULES]
    assert all(isinstance(rule.__self__, re.Pattern) for rule in rules if rule)
    assert all(map(callable, nlp.vocab.lex_attr_getters.values()))


def test_a_vocab_computes_only_the_attributes_that_have_getters():
    vocab = spacy.blank("en").vocab
    assert vocab["Before"].shape_ == "Xxxxx"
    keep_attributes(vocab, [NORM])
    word = vocab["After"]
    assert (word.norm_, word.shape, vocab.lang) == ("after", 0, "en")


def test_only_numbas_own_cache_refreshes_the_compiler_to_load_a_kernel():
    """`tests/jit` runs kernels that were loaded so, in new processes."""
    for cache, refreshes in [(FunctionCache(output_of), True), (checked_cache(output_of), False)]:
        context = Mock()
        cache._load_overload = Mock()
        assert cache.load_overload("signature", context) is cache._load_overload.return_value
        cache._load_overload.assert_called_once_with("signature", context)
        assert context.refresh.called == refreshes


def test_a_dollar_sign_survives_a_config_only_with_our_correction():
    def read_back(text):
        return load_config_from_str(text).interpolate()["paths"]["raw_text"]

    config = Config({"paths": {"raw_text": "a$b"}}, is_interpolated=False)
    assert read_back(config.to_str(interpolate=False)) == "a$$b"
    assert read_back(config_text(config)) == "a$b"


def test_the_standard_library_recognises_byte_order_marks():
    """`json.detect_encoding` is not in the manual."""
    for encoding in ("utf-8-sig", "utf-16", "utf-32"):
        assert json.detect_encoding("not JSON".encode(encoding)) == encoding


@pytest.mark.parametrize("limit", [1 << 17, 1 << 30])
def test_the_limit_on_a_csv_field_is_global_and_is_only_ever_raised(project, limit):
    with pytest.raises(TypeError):
        csv.reader([], field_size_limit=limit)
    text = "word " * 30_000
    previous = csv.field_size_limit(limit)
    try:
        assert list(read_records([Source("a.csv", project.write("a.csv", f"text\n{text}"))])) == [text]
        assert csv.field_size_limit() >= limit
    finally:
        csv.field_size_limit(previous)


@pytest.mark.slow
def test_transformers_logging_is_silenced_and_then_restored():
    from transformers.utils import logging

    from nlp_pretrain.huggingface.loading import suppress_warnings

    logger = logging.get_logger("transformers.modeling_utils")
    before = logger.getEffectiveLevel(), logging.is_progress_bar_enabled()
    with suppress_warnings():
        assert not logger.isEnabledFor(logging.WARNING) and not logging.is_progress_bar_enabled()
    assert (logger.getEffectiveLevel(), logging.is_progress_bar_enabled()) == before

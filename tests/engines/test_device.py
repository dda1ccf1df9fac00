"""Choosing the device, and the errors for a GPU that can't be used."""

import sys
from types import SimpleNamespace

import pytest
import spacy
import thinc.util
from spacy.training.initialize import init_nlp

from nlp_pretrain import ConfigError, PretrainError
from nlp_pretrain.engines import device
from nlp_pretrain.engines.generic import GenericEngine
from nlp_pretrain.optim.base import FlatOptimizer

from ..emulation.cupy import emulate
from .networks import (
    raising,
)


@pytest.mark.parametrize(
    ("owner", "name", "failure"),
    [
        (GenericEngine, "train", MemoryError("Out of memory allocating 512 bytes")),
        (FlatOptimizer, "state_dict", RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")),
        (device, "fix_random_seed", RuntimeError("cudaErrorMemoryAllocation: out of memory")),
    ],
)
def test_out_of_memory_anywhere_else_is_a_plain_error(project, emulated, monkeypatch, owner, name, failure):
    monkeypatch.setattr(owner, name, raising(failure))
    with pytest.raises(PretrainError, match="GPU 0 is out of memory"):
        project.run({"run.engine": "generic"}, gpu_id=0)
    monkeypatch.setattr(GenericEngine, "evaluate", raising(MemoryError("Unable to allocate 9 GiB on the host")))
    monkeypatch.setattr(device, "fix_random_seed", int)
    with pytest.raises(PretrainError, match=r"^The run needs more memory.*on the host"):
        project.run({"run.engine": "generic"}, project.folder / "other", gpu_id=0)


def failing_cuda(status):
    def count():
        raise type("CUDARuntimeError", (RuntimeError,), {"status": status})("an error")

    return SimpleNamespace(cuda=SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=count)))


@pytest.mark.parametrize(
    ("module", "replacement", "message"),
    [
        ("cupy", None, r"CuPy, which is not installed.\n.*pip install '\.\[cuda13x\]'"),
        ("cupy", failing_cuda(35), "driver is missing, or is too old"),
        ("cupy", failing_cuda(100), "the driver finds none"),
        ("cupy.cublas", None, "can't load CUDA's cuBLAS"),
        ("cupy.cublas", SimpleNamespace(), "--gpu-id 1: there is no such GPU. This machine has 1"),
    ],
)
def test_what_is_missing_is_named(project, monkeypatch, module, replacement, message):
    emulate(monkeypatch)
    monkeypatch.setitem(sys.modules, module, replacement)
    with pytest.raises(ConfigError, match=message):
        project.run(gpu_id=1)
    assert not project.out.exists()


def test_a_library_that_cupy_loads_late_is_named(project, monkeypatch):
    emulate(monkeypatch)
    monkeypatch.setattr(device, "fix_random_seed", raising(ImportError("no libcurand.so")))
    with pytest.raises(ConfigError, match=r"no libcurand.*\n.*cuda13x"):
        project.run(gpu_id=0)


def test_work_on_the_cpu_leaves_a_gpu_alone(project, monkeypatch):
    seed = raising(RuntimeError("cudaErrorInitializationError"))
    monkeypatch.setattr(thinc.util, "cupy", SimpleNamespace(random=SimpleNamespace(seed=seed)))
    monkeypatch.setattr(thinc.util, "has_cupy", False)
    monkeypatch.setattr(thinc.util, "has_cupy_gpu", True)
    assert project.run({"run.max_steps": 1, "run.engine": "generic"})["steps"] == 1
    assert thinc.util.has_cupy_gpu


@pytest.mark.slow
def test_the_gpu_and_its_allocator_are_handed_to_thinc(project, monkeypatch):
    calls = []
    emulate(monkeypatch).cuda.runtime.getDeviceCount = lambda: 2
    monkeypatch.setattr(device, "require_gpu", calls.append)
    monkeypatch.setattr(device, "set_gpu_allocator", calls.append)
    project.run({"system.gpu_allocator": "pytorch"}, gpu_id=1)
    assert calls == [1, "pytorch"]


def test_thinc_still_seeds_a_gpu_unless_its_flag_is_patched(monkeypatch):
    """If the first seeding stops reaching CuPy, `use_device` need no longer patch `has_cupy_gpu`."""
    seeds = []
    monkeypatch.setattr(thinc.util, "cupy", SimpleNamespace(random=SimpleNamespace(seed=seeds.append)))
    monkeypatch.setattr(thinc.util, "has_cupy", False)
    monkeypatch.setattr(thinc.util, "has_cupy_gpu", True)
    config = spacy.blank("en").config.merge({"paths": {"train": "unread", "dev": "unread"}, "system": {"seed": 7}})
    init_nlp(config)
    assert set(seeds) == {7}
    seeds.clear()
    with device.use_device(-1, None):
        init_nlp(config)
    assert not seeds

"""Ranks on GPUs, which are emulated unless there are two real ones."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from nlp_pretrain import ConfigError, PretrainError
from nlp_pretrain.distributed import gpus, process_group, worker
from nlp_pretrain.events import TrainingStarted

from ..support import mix
from .ranks import (
    SGD,
    SMALL,
    TWO,
    armed,
    assert_alike,
    hang,
    inject,
)


@pytest.mark.parametrize(
    ("gpu_id", "count", "expected"),
    [(None, 2, 1), (None, 1, -1), (None, 0, -1), (-1, 2, -1), (2, 4, 3), (1, 2, "GPUs 1 to 2"), (0, 0, "NCCL")],
)
def test_the_gpu_that_a_machines_second_worker_takes(monkeypatch, gpu_id, count, expected):
    monkeypatch.setattr(gpus, "_count_usable_gpus", lambda: count)
    monkeypatch.setattr(gpus, "_has_any_gpu", lambda: count > 0)
    used = []
    events = []
    group = SimpleNamespace(
        rank=3,
        local_main_rank=2,
        local_world_size=2,
        all_gather_object=lambda value: [value] * 4,
        init_nccl=used.append,
    )
    if isinstance(expected, str):
        with pytest.raises(ConfigError, match=expected):
            gpus.select_gpu(gpu_id, group, events.append)
    else:
        assert gpus.select_gpu(gpu_id, group, events.append) == expected
        assert (used, len(events)) == ([expected] if expected >= 0 else [], 1 if count == 1 else 0)


@pytest.mark.slow
def test_gpus_that_workers_cannot_use_are_not_passed_over_in_silence(project, forked_ranks, monkeypatch):
    monkeypatch.setattr(gpus, "_count_usable_gpus", int)
    monkeypatch.setattr(gpus, "count_gpus", lambda: 2)
    project.run(TWO | {"run.max_steps": 1}, gpu_id=None)
    assert "has a GPU, but all workers use CPUs" in project.warnings


@pytest.fixture
def two_emulated(emulated, forked_ranks, monkeypatch):
    """Two emulated GPUs, with Gloo in NCCL's place."""
    ones = torch.ones
    new_group = dist.new_group
    emulated.cuda.runtime.getDeviceCount = lambda: 2
    monkeypatch.setattr(gpus, "_count_usable_gpus", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", int)
    monkeypatch.setattr(torch, "ones", lambda size, device: ones(size))
    monkeypatch.setattr(dist, "new_group", lambda backend, timeout: new_group(timeout=timeout))
    monkeypatch.setattr(process_group, "_on_cupy_stream", nullcontext)


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def two_gpus(request, forked_ranks, monkeypatch):
    if request.param == "emulated":
        request.getfixturevalue("two_emulated")
    elif gpus._count_usable_gpus() < 2:
        pytest.skip("needs two GPUs, CuPy and torch with NCCL")
    else:
        monkeypatch.setattr(worker, "START_METHOD", "spawn")


@pytest.mark.slow
def test_workers_on_gpus_give_what_accumulation_gives(project, two_gpus):
    overrides = SMALL | SGD | {"run.precision": "fp32", "run.engine": "fused"}
    project.run(overrides | {"run.accumulate": 2}, project.folder / "alone", gpu_id=0)
    project.run(overrides | TWO, gpu_id=None)
    assert [event.gpu_id for event in project.events if isinstance(event, TrainingStarted)] == [0]
    assert_alike(project.out, project.folder / "alone")


@pytest.mark.slow
def test_workers_on_gpus_skip_the_same_steps_in_fp16(project, two_gpus):
    overrides = SMALL | mix({"a": 1000}, a=("Words", {"n_words": 20, "n_endings": 5})) | {"run.precision": "fp16"}
    project.run(overrides | {"run.accumulate": 2}, project.folder / "alone", gpu_id=0)
    alone = project.warnings
    project.run(TWO | overrides, gpu_id=0)
    assert project.warnings == alone and alone.startswith("Skipped step 0:")


def no_shared_memory():
    raise RuntimeError("NCCL error: System call (e.g. socket, malloc) failed. Last error:\nNo room in /dev/shm")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [(no_shared_memory, "No room in /dev/shm"), (hang, "(?s)stuck for 1 seconds.*init_nccl")],
    ids=["fails", "hangs"],
)
def test_gpus_that_cannot_connect_end_the_run_before_the_corpus_is_read(
    project, two_emulated, monkeypatch, watchdogs, fault, message
):
    inject(monkeypatch, dist, "all_reduce", armed(watchdogs, fault))
    with pytest.raises(PretrainError, match=message):
        project.run(TWO | {"run.hang_seconds": 1}, gpu_id=0)
    assert not project.cache.exists()

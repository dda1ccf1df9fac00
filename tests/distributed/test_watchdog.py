"""A rank that fails or hangs ends the run, and one that is only busy does not."""

import os
import signal
import time

import pytest
import torch.distributed as dist

from nlp_pretrain import PretrainError
from nlp_pretrain.checkpoint import manager
from nlp_pretrain.data import from_reader, sampler
from nlp_pretrain.distributed import timeouts
from nlp_pretrain.engines.fused.cpu.engine import CpuEngine
from nlp_pretrain.optim.schedules import Scheduler

from ..support import CUSTOM_CODE
from .ranks import (
    SMALL,
    TWO,
    armed,
    hang,
    inject,
    record_calls,
    signal_self,
    starts_ranks,
)

pytestmark = starts_ranks


def assert_run_fails_and_continues(project, overrides, message, *, is_logged):
    with pytest.raises(PretrainError, match=message) as caught:
        project.run(overrides)
    assert caught.value.exit_status == 1
    if is_logged:
        assert "Error: Worker" in (project.out / "run.log").read_text()
    summary = project.run(SMALL)
    assert (summary["epochs"], summary["words"]) == (2, 2 * project.log[0]["nr_word"])
    assert any("Continuing the run" in getattr(event, "text", "") for event in project.events)


@pytest.mark.parametrize(
    ("rank", "fault", "message"),
    [
        (1, lambda: 1 / 0, r"(?s)Worker 1 failed:.*test_watchdog.py.*ZeroDivisionError"),
        (1, signal_self(signal.SIGKILL), "Worker 1 was killed by signal 9"),
        (0, signal_self(signal.SIGKILL), "Worker 0 was killed by signal 9"),
    ],
    ids=["raises", "is killed", "rank 0 is killed"],
)
def test_a_rank_that_dies_ends_the_run_and_the_run_continues(project, monkeypatch, rank, fault, message):
    inject(monkeypatch, Scheduler, "update", fault, rank=rank, call=9)
    assert_run_fails_and_continues(project, TWO, message, is_logged=rank == 1)


@pytest.mark.parametrize(
    ("rank", "fault", "message"),
    [
        (1, signal_self(signal.SIGSTOP), "Worker 1 has not answered for 1 seconds"),
        (0, hang, r"(?s)Worker 0 has been stuck for 1 seconds.*time.sleep\(600\)"),
    ],
    ids=["is stopped", "is stuck"],
)
def test_a_rank_that_hangs_is_named_and_the_run_continues(
    project, monkeypatch, watchdogs, capfd, caplog, rank, fault, message
):
    inject(monkeypatch, Scheduler, "update", armed(watchdogs, fault), rank=rank, call=9)
    assert_run_fails_and_continues(project, TWO | {"run.hang_seconds": 1}, message, is_logged=rank == 1)
    assert (capfd.readouterr(), caplog.text) == (("", ""), "")


def test_the_launcher_notices_that_all_ranks_are_stopped(project, monkeypatch, watchdogs):
    inject(monkeypatch, Scheduler, "update", signal_self(signal.SIGSTOP), call=9)
    assert_run_fails_and_continues(project, TWO | {"run.hang_seconds": 1}, "No worker has answered", is_logged=False)


def test_waiting_on_a_gpu_for_a_stopped_rank_names_that_rank(project, monkeypatch, watchdogs):
    """There, a rank waits outside any collective, and so looks stuck itself."""

    def stop_soon():
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGSTOP)

    # The barrier has both ranks start their faults together.
    inject(monkeypatch, Scheduler, "update", hang, rank=0, call=2)
    inject(monkeypatch, Scheduler, "update", armed(watchdogs, stop_soon), rank=1, call=2)
    inject(monkeypatch, Scheduler, "update", dist.barrier, call=2)
    with pytest.raises(PretrainError, match="Worker 1 has not answered"):
        project.run(TWO | {"run.hang_seconds": 1})


def test_long_work_is_no_hang(project, monkeypatch, watchdogs):
    """Reading, saving and validating each take longer than the limit. One batch of the validation does not."""

    def work_for(seconds):
        def work():
            watchdogs.value = True
            time.sleep(seconds)
            watchdogs.value = False

        return work

    monkeypatch.setattr(timeouts, "STUCK_MARGIN", 0)
    monkeypatch.setattr(sampler, "_VALID_BATCH_WORDS", 20)
    inject(monkeypatch, from_reader, "encode", work_for(1.7), rank=0, call=1)
    inject(monkeypatch, manager, "write_checkpoint", work_for(1.7), rank=0, call=1)
    inject(monkeypatch, CpuEngine, "evaluate", work_for(0.25), rank=1)
    evaluations = record_calls(project, monkeypatch, CpuEngine, "evaluate")
    reads = record_calls(project, monkeypatch, from_reader, "_docs")
    overrides = {"corpora.pretrain.@readers": "test.Lines.v1", "run.valid_share": 0.3, "pretraining.max_epochs": 1}
    summary = project.run(TWO | overrides | {"run.hang_seconds": 1}, code_paths=[CUSTOM_CODE])
    assert (summary["stop_reason"], reads()) == ("max_epochs", [0])
    # Two are of the probe batch.
    assert evaluations().count(1) >= 7 + 2

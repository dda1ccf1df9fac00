"""`run.workers`: signals, errors and results pass between the calling process and its ranks."""

import importlib.util
import json
import signal
import time

import psutil
import pytest
from thinc.api import Config

import nlp_pretrain
from nlp_pretrain import ConfigError, InputError, Interrupted, PretrainError
from nlp_pretrain.checkpoint import manager
from nlp_pretrain.distributed import timeouts
from nlp_pretrain.engines.fused.cpu.engine import CpuEngine
from nlp_pretrain.events import StepFinished
from nlp_pretrain.optim.schedules import Scheduler
from nlp_pretrain.utils import signals

from ..commands import Fork, have_exited, wait_until
from ..support import CONFIG, CUSTOM_CODE, ENCODE, interrupt, outcome
from .ranks import (
    ENDLESS,
    TWO,
    hang,
    inject,
    signal_self,
    starts_ranks,
)

pytestmark = starts_ranks


@pytest.fixture
def no_forwarded_signal(monkeypatch):
    """Each rank gets the signal once, so it need not wait for a second copy."""
    monkeypatch.setattr(signals, "_FORWARDING_SECONDS", 0)


def test_signals_save_once_and_resuming_is_exact(project, monkeypatch, no_forwarded_signal):
    project.run(TWO, out=project.folder / "whole")
    with monkeypatch.context() as patch:
        inject(patch, CpuEngine, "train", signal_self(signal.SIGTERM), rank=1, call=3)
        with pytest.raises(Interrupted, match="The state is saved") as caught:
            project.run(TWO)
    assert (caught.value.exit_status, len(list(project.out.glob("state/*")))) == (143, 1)
    assert json.loads((project.out / "summary.json").read_text())["steps"] == 3
    project.run(TWO)
    assert outcome(project.out) == outcome(project.folder / "whole")
    assert project.run(TWO)["stop_reason"] == "max_epochs" and project.events[-1].text.startswith("python -m spacy")
    assert outcome(project.out) == outcome(project.folder / "whole")


def test_a_signal_to_the_parent_saves_and_another_number_of_workers_continues(project, no_forwarded_signal):
    interrupt(project, 2, ENDLESS)
    stopped = json.loads((project.out / "summary.json").read_text())
    assert stopped["stop_reason"] == "interrupted"
    summary = project.run(ENDLESS | {"run.workers": 3, "run.max_steps": stopped["steps"] + 2})
    assert (summary["run"], summary["workers"]) == (stopped["run"], 3)
    assert sum(isinstance(event, StepFinished) for event in project.events) == 2


def test_the_save_after_a_signal_may_take_any_time(project, monkeypatch, no_forwarded_signal):
    monkeypatch.setattr(timeouts, "GRACE_PERIOD", 0.2)
    monkeypatch.setattr(timeouts, "CLEAN_EXIT", 0.2)
    inject(monkeypatch, manager, "write_checkpoint", lambda: time.sleep(1), rank=0)
    interrupt(project, 2, ENDLESS)
    assert json.loads((project.out / "summary.json").read_text())["stop_reason"] == "interrupted"


@pytest.mark.parametrize("is_stuck", [False, True], ids=["training", "stuck"])
def test_workers_listen_on_loopback_and_end_with_a_parent_that_is_killed(project, monkeypatch, is_stuck):
    is_training = project.folder / "is-training"
    if is_stuck:
        inject(monkeypatch, Scheduler, "update", hang, call=2)

    def observe(event):
        if isinstance(event, StepFinished):
            is_training.touch()

    with Fork(lambda: project.run(ENDLESS | {"run.hang_seconds": 600}, observe=observe)) as parent:
        wait_until(lambda: is_training.exists() or parent.poll() is not None)
        workers = psutil.Process(parent.pid).children()
        sockets = [each for process in workers for each in process.net_connections()]
        assert (len(workers), {each.laddr.ip for each in sockets if each.status == "LISTEN"}) == (2, {"127.0.0.1"})
        parent.kill()
        wait_until(lambda: have_exited(workers))


def test_a_failed_run_prints_nothing_and_restores_the_callers_signal_handlers(project, monkeypatch, capfd, caplog):
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    inject(monkeypatch, Scheduler, "update", signal_self(signal.SIGKILL), rank=1, call=2)
    with pytest.raises(PretrainError, match="Worker 1 was killed"):
        nlp_pretrain.pretrain(project.config, project.out, overrides=project.overrides(TWO), gpu_id=-1)
    assert (capfd.readouterr(), caplog.text) == (("", ""), "")
    assert {number: signal.getsignal(number) for number in handlers} == handlers


def test_what_workers_refuse(project, monkeypatch):
    with pytest.raises(ConfigError, match="shim"):
        project.run(TWO | {f"{ENCODE}.@architectures": "test.ShimEncoder.v1"}, code_paths=[CUSTOM_CODE])
    project.write("out/model0.bin", "another run's")
    with pytest.raises(InputError, match=r"^\S+ holds the weights of another run"):
        project.run(TWO)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[distributed\]'"):
        project.run(TWO)


def test_python_passes_a_config_object(project):
    config = Config().from_str(CONFIG, interpolate=False)
    summary = nlp_pretrain.pretrain(config, project.out, overrides=project.overrides(TWO))
    assert summary == json.loads((project.out / "summary.json").read_text()) and summary["workers"] == 2

"""The command under real signals, kills and failed writes."""

import json
import os
import random
import signal
import time

import psutil
import pytest

from nlp_pretrain import InputError

from ..commands import run_training, start_program, training_arguments
from ..support import CUSTOM_CODE, outcome, posix_only, tensors

pytestmark = [pytest.mark.slow, posix_only]

SIGNALLING = ["--code", CUSTOM_CODE, "--pretraining.optimizer.learn_rate.@schedules", "test.Signalling.v1"]


@pytest.mark.parametrize("engine", ["fused", "generic"])
def test_real_signals_in_mid_epoch(project, engine):
    project.run({"run.engine": engine}, out=project.folder / "whole")
    options = [*SIGNALLING, "--run.engine", engine, "--run.save_every_minutes", "1e-9"]
    for plan, status, was_graceful in [
        ("2 SIGTERM", 143, True),
        ("3 SIGHUP SIGHUP", 129, True),
        ("5 SIGINT", 130, True),
        ("7 SIGKILL", -9, False),
        ("8 SIGINT SIGTERM SIGKILL", 143, False),
    ]:
        result = run_training(project, *options, env={"TEST_SIGNAL": plan})
        assert result.returncode == status
        assert "Traceback" not in result.stderr
        assert ("The state is saved.\nTo continue, run the same command" in result.stdout) == was_graceful
    # The timer had saved up to the step before the last signals. A new interpreter shares nothing with those runs.
    last = run_training(project, *options, fresh=engine == "fused")
    assert last.returncode == 0
    assert "from epoch 2" in last.stdout
    assert outcome(project.out) == outcome(project.folder / "whole")


@pytest.mark.parametrize("engine", ["fused", "generic"])
def test_sigkill_at_arbitrary_moments(project, engine):
    overrides = {"run.engine": engine, "pretraining.n_save_every": 1, "pretraining.max_epochs": 10_000}
    arguments = training_arguments(project, *(f"--{name}={value}" for name, value in overrides.items()))
    # The forks inherit the kernels that this loads.
    project.run(overrides | {"run.max_steps": 1}, out=project.folder / "warm-up")
    delays = random.Random(0)
    for _ in range(3):
        # Leaving the context sends the SIGKILL.
        with start_program(*arguments) as program:
            program.wait_until(lambda: "Total loss" in program.output() and (project.out / "log.jsonl").exists())
            time.sleep(delays.uniform(0, 0.08))
        for path in project.out.glob("*.bin"):
            assert tensors(path.read_bytes())
    # The newest checkpoint may be an epoch ahead of the log.
    overrides["pretraining.max_epochs"] = project.log[-1]["epoch"] + 2
    project.run(overrides)
    project.run(overrides, out=project.folder / "whole")
    assert outcome(project.out) == outcome(project.folder / "whole")
    assert not list(project.out.rglob(".*"))


def test_a_run_in_progress_holds_its_folder_until_it_dies(project):
    waiting = project.folder / "waiting"
    env = {"TEST_SIGNAL": "6 WAIT", "TEST_WAITING": str(waiting)}
    with start_program(*training_arguments(project, *SIGNALLING), env=env) as program:
        program.wait_until(waiting.exists)
        with pytest.raises(InputError, match="in progress"):
            project.run(overwrite=True)
        os.kill(program.pid, signal.SIGKILL)
        assert program.wait().returncode == -signal.SIGKILL
        assert project.run(overwrite=True)["stop_reason"] == "max_epochs"


def test_a_real_failed_write_exits_1_plainly(project):
    project.run({"pretraining.max_epochs": 1})
    before = outcome(project.out)
    limit = project.write("limit.py", "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))")
    result = run_training(project, "--code", limit)
    assert result.returncode == 1
    assert "Can't write" in result.stderr
    assert "Traceback" not in result.stderr
    assert outcome(project.out)[:2] == before[:2]


def test_a_closed_terminal_saves_the_run(project):
    terminal, child_end = os.openpty()
    arguments = training_arguments(project, "--pretraining.max_epochs", 100_000)
    with start_program(*arguments, stdout=child_end) as program:
        os.close(child_end)
        shown = b""
        while b"Training" not in shown:
            shown += os.read(terminal, 4096)
        os.close(terminal)
        os.killpg(program.pid, signal.SIGHUP)
        result = program.wait()
    assert (result.returncode, result.stderr) == (129, "")
    assert list(project.out.glob("state/*"))


def test_a_run_under_nohup_goes_on(project):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    result = run_training(project, *SIGNALLING, env={"TEST_SIGNAL": "2 SIGHUP"})
    assert (result.returncode, "Finished (max_epochs)" in result.stdout) == (0, True)


def test_a_suspended_run_keeps_its_budget(project):
    project.run({"run.max_steps": 1}, out=project.folder / "warm-up")
    options = [*SIGNALLING, "--run.max_steps", 4, "--run.max_minutes", 10]
    started_at = time.monotonic()
    with start_program(*training_arguments(project, *options), env={"TEST_SIGNAL": "2 SIGSTOP"}) as program:
        program.wait_until(lambda: psutil.Process(program.pid).status() == psutil.STATUS_STOPPED)
        time.sleep(2)
        os.kill(program.pid, signal.SIGCONT)
        assert program.wait().returncode == 0
    summary = json.loads((project.out / "summary.json").read_text())
    assert summary["prepare_seconds"] + summary["seconds"] < time.monotonic() - started_at - 1.8

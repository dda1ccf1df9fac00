"""The command under real signals, kills and failed writes."""

import os
import random
import signal
import subprocess
import sys
import time

import pytest

from nlp_pretrain import InputError

from ..support import CUSTOM_CODE, outcome, posix_only, tensors

SIGNALLING = ["--code", CUSTOM_CODE, "--pretraining.optimizer.learn_rate.@schedules", "test.Signalling.v1"]


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@posix_only
@pytest.mark.parametrize("engine", ["fused", "generic"])
def test_real_signals_in_mid_epoch(project, engine):
    project.run({"run.engine": engine}, out=project.folder / "whole")
    options = [*SIGNALLING, "--run.engine", engine, "--run.save_every_minutes", "1e-9"]
    for plan, status in [("2 SIGTERM", 143), ("5 SIGINT", 130), ("7 SIGKILL", -9), ("8 SIGINT SIGTERM SIGKILL", 143)]:
        result = project.run_command(*options, env=os.environ | {"TEST_SIGNAL": plan})
        assert result.returncode == status
        assert "Traceback" not in result.stderr
        was_graceful = len(plan.split()) == 2 and status > 0
        assert ("The state is saved.\nTo continue, run the same command" in result.stdout) == was_graceful
    # The timer had saved up to the step before the last signals.
    last = project.run_command(*options)
    assert last.returncode == 0
    assert "from epoch 2" in last.stdout
    assert outcome(project.out) == outcome(project.folder / "whole")


@posix_only
@pytest.mark.parametrize("engine", ["fused", "generic"])
def test_sigkill_at_arbitrary_moments(project, engine):
    overrides = {"run.engine": engine, "pretraining.n_save_every": 1, "pretraining.max_epochs": 15}
    project.run(overrides, out=project.folder / "whole")
    words, delays = [f"--{name}={value}" for name, value in overrides.items()], random.Random(0)
    for _ in range(3):
        with subprocess.Popen(project.command(*words), stdout=subprocess.PIPE, encoding="utf-8") as process:
            assert any("Total loss" in line for line in process.stdout)
            time.sleep(delays.uniform(0, 0.08))
            process.kill()
        for path in project.out.glob("*.bin"):
            assert tensors(path.read_bytes())
    project.run(overrides)
    assert outcome(project.out) == outcome(project.folder / "whole")
    assert not list(project.out.rglob(".*"))


@posix_only
def test_a_run_in_progress_holds_its_folder_until_it_dies(project):
    waiting = project.folder / "waiting"
    environment = os.environ | {"TEST_SIGNAL": "6 WAIT", "TEST_WAITING": str(waiting)}
    with subprocess.Popen(project.command(*SIGNALLING), env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(waiting.exists)
            with pytest.raises(InputError, match="in progress"):
                project.run(overwrite=True)
        finally:
            process.send_signal(signal.SIGKILL)
    assert project.run(overwrite=True)["stop_reason"] == "max_epochs"


@posix_only
def test_a_real_failed_write_exits_1_plainly(project):
    project.run({"pretraining.max_epochs": 1})
    before = outcome(project.out)
    limited = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
os.execv(sys.argv[1], sys.argv[1:])
"""
    result = subprocess.run([sys.executable, "-c", limited, *project.command()], capture_output=True, encoding="utf-8")
    assert result.returncode == 1
    assert "Can't write" in result.stderr
    assert "Traceback" not in result.stderr
    assert outcome(project.out)[:2] == before[:2]

"""Signals, crashes, failed writes and divergence."""

import errno
import itertools
import os
import pathlib
import random
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import srsly

from nlp_pretrain import InputError, PretrainError, files

from .support import CUSTOM_CODE, ENCODE, Crash, outcome, posix_only, snapshot, tensors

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


def fail_at(patch, out, count, error):
    """Fail the `count`th flush, rename or removal in `out`. After a crash, all that follow fail too."""
    calls = itertools.count()

    def guard(owner, name, is_ours):
        original = getattr(owner, name)

        def guarded(subject, *args, **options):
            if is_ours(subject) and ((call := next(calls)) == count or (call > count and error is Crash)):
                raise error
            return original(subject, *args, **options)

        patch.setattr(owner, name, guarded)

    for name in ("replace", "unlink"):
        guard(pathlib.Path, name, lambda path: out in path.parents and path.name != ".lock" and path.exists())
    guard(os, "fsync", lambda descriptor: not os.fstat(descriptor).st_mode & 0o040000)


@pytest.mark.parametrize("error", [Crash, OSError(errno.ENOSPC, "No space left on device")], ids=["crash", "full"])
def test_a_failure_at_each_step_of_a_save_loses_nothing(project, monkeypatch, error):
    old, whole, overrides = project.folder / "old", project.folder / "whole", {"pretraining.max_epochs": 2}
    project.run({"system.seed": 1}, out=old)
    project.run(overrides, out=whole)
    sound = {*outcome(old)[0].values(), *outcome(whole)[0].values()}
    for count in itertools.count():
        shutil.rmtree(project.out, ignore_errors=True)
        shutil.copytree(old, project.out)
        with monkeypatch.context() as patch:
            fail_at(patch, project.out, count, error)
            try:
                project.run(overrides, overwrite=True)
                break
            except Crash:
                pass
            except PretrainError as failure:
                assert (failure.exit_status, "No space left" in str(failure)) == (1, True)
        assert set(outcome(project.out)[0].values()) <= sound
        if not (project.out / "state/save-000004.zip").exists():
            before, after = snapshot(old), snapshot(project.out)
            assert after.pop("run.log").startswith(before.pop("run.log"))
            assert after.items() >= before.items()
        project.run(overrides, overwrite=True)
        assert outcome(project.out) == outcome(whole)
        assert [path.name for path in sorted((project.out / "state").iterdir())] == [
            "save-000004.zip",
            "save-000005.zip",
        ]
    assert count > 25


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


def faulty(bad_steps, where="forward"):
    return {f"{ENCODE}.@architectures": "test.Faulty.v1", f"{ENCODE}.bad_steps": bad_steps, f"{ENCODE}.where": where}


def assert_all_finite(project):
    files = list(project.out.glob("*.bin"))
    assert files
    assert all(np.isfinite(array).all() for path in files for array in tensors(path.read_bytes()))
    assert all(np.isfinite(entry["loss"]) for entry in srsly.read_jsonl(project.out / "log.jsonl"))


@pytest.mark.parametrize("where", ["forward", "backward"])
def test_steps_that_are_not_finite_are_skipped(project, where):
    summary = project.run(faulty([1, 2, 3, 7], where), code_paths=[CUSTOM_CODE])
    assert summary["stop_reason"] == "max_epochs"
    assert project.cautions.count("not finite") == 4
    assert_all_finite(project)


@pytest.mark.parametrize("where", ["forward", "backward"])
def test_a_run_that_stays_so_has_diverged(project, where):
    with pytest.raises(PretrainError, match="diverged") as caught:
        project.run(faulty(list(range(5, 99)), where), code_paths=[CUSTOM_CODE])
    assert caught.value.exit_status == 1
    assert_all_finite(project)


@pytest.mark.parametrize("engine", ["fused", "generic"])
@pytest.mark.parametrize("valid_share", [0, 0.1])
def test_an_absurd_rate_diverges_and_spares_the_run_before(project, engine, valid_share):
    project.run()
    before = snapshot(project.out)
    overrides = {"pretraining.optimizer.learn_rate": 1e30, "run.engine": engine, "run.valid_share": valid_share}
    with pytest.raises(PretrainError, match="diverged"):
        project.run(overrides, overwrite=True)
    after = snapshot(project.out)
    assert b"Error: The run diverged" in after.pop("run.log").removeprefix(before.pop("run.log"))
    after.pop(".metrics.held", None)
    assert after == before


def test_a_file_that_a_reader_holds_open_is_waited_for(project, monkeypatch):
    path, refusals, replace = project.write("held", "old"), [], pathlib.Path.replace

    def refuse_at_first(self, target):
        if refusals:
            raise refusals.pop()
        return replace(self, target)

    monkeypatch.setattr(pathlib.Path, "replace", refuse_at_first)
    monkeypatch.setattr(files, "REPLACE_PAUSES", (0, 0))
    refusals += [PermissionError()] * 2
    files.write_file(path, b"new")
    refusals += [PermissionError()] * 3
    with pytest.raises(PretrainError, match="Can't write"):
        files.write_file(path, b"newer")
    assert path.read_bytes() == b"new"

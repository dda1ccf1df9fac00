"""A save is atomic."""

import errno
import itertools
import os
import pathlib
import shutil

import pytest

from nlp_pretrain import PretrainError

from ..support import Crash, outcome, snapshot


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
@pytest.mark.slow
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

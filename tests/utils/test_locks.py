import errno
import re

import pytest

from nlp_pretrain import InputError
from nlp_pretrain.utils import locks

fcntl = pytest.importorskip("fcntl")


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_a_live_run_holds_its_folder_and_a_killed_one_does_not(project, monkeypatch, code):
    def flock(*_):
        raise OSError(code, "no flock")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.6)
    project.out.mkdir()
    marker = project.out / ".lock.lease"
    with locks.locked(project.out / ".lock"):
        content = marker.read_text()
        with pytest.raises(InputError, match="in progress"):
            project.run({"run.engine": "generic"})
    # As a job that was killed on another machine leaves it.
    marker.write_text(re.sub(r"(?m)^host=.*", "host=elsewhere", content))
    assert "elsewhere" in marker.read_text()
    assert project.run({"run.engine": "generic"})["stop_reason"] == "max_epochs"
    assert not list(project.out.glob(".lock*"))

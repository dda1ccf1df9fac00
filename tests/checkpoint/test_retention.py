import shutil
from types import SimpleNamespace

import pytest

from ..support import (
    interrupt,
    script_validation,
)
from ..training.settings import LONG


@pytest.mark.parametrize(
    ("keep", "expected"),
    [({"last": 2}, [4, 5]), ({"best": 2}, [1, 3]), ({"last": 1, "best": 1}, [1, 5]), ({"last": 0}, [])],
)
def test_keep_last_and_keep_best(project, monkeypatch, keep, expected):
    script_validation(monkeypatch, [5, 1, 4, 2, 6, 7])
    overrides = {f"run.keep_{name}": count for name, count in keep.items()} | {"pretraining.n_save_every": 2}
    interrupt(project, 7, overrides | {"pretraining.max_epochs": 6})
    project.run(overrides | {"pretraining.max_epochs": 6})
    assert sorted(path.name for path in project.out.glob("model[0-9]*")) == [f"model{epoch}.bin" for epoch in expected]
    assert project.weights("model-best.bin") != project.weights()


def test_a_run_that_would_fill_the_disk_says_so(project, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=5_000_000))
    interrupt(project, 1, LONG)
    assert "may fill the disk" in project.warnings
    interrupt(project, 1, LONG | {"run.keep_last": 3})
    assert not project.warnings

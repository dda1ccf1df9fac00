import shutil
from types import SimpleNamespace

import pytest

from nlp_pretrain.checkpoint import manager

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


@pytest.mark.parametrize(
    "overrides",
    [
        {"run.max_steps": 1},
        {"pretraining.max_epochs": 1},
        {"pretraining.max_epochs": 12},
        {"pretraining.max_epochs": 12, "pretraining.n_save_every": 1, "pretraining.optimizer.use_averages": False},
    ],
)
def test_the_estimate_is_near_what_a_run_writes(project, monkeypatch, overrides):
    estimates = []
    estimate = manager.peak_disk_use
    monkeypatch.setattr(manager, "peak_disk_use", lambda *a, **k: estimates.append(estimate(*a, **k)) or estimates[-1])
    project.run(overrides)
    written = sum(path.stat().st_size for path in project.out.rglob("*") if path.suffix in (".bin", ".zip"))
    assert 0.8 < estimates[0] / written < 1.6


def test_n_save_every_writes_weights_and_no_more_state(project, monkeypatch):
    checkpoints = []
    write = manager.write_checkpoint
    monkeypatch.setattr(manager, "write_checkpoint", lambda path, content: checkpoints.append(write(path, content)))
    summary = project.run({"pretraining.max_epochs": 2, "pretraining.n_save_every": 1})
    assert (len(checkpoints), len(project.log)) == (3, summary["steps"] + 2)
    assert project.weights("model1.temp.bin") == project.weights("model1.bin")

import shutil
from types import SimpleNamespace

import pytest

from nlp_pretrain import InputError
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


def written(project):
    return sum(path.stat().st_size for path in project.out.rglob("*") if path.suffix in (".bin", ".zip"))


def limit_disk(project, monkeypatch, size):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(total=size, free=size - written(project)))


def test_a_run_that_would_fill_the_disk_is_refused_unless_it_may_stop_early(project, monkeypatch):
    limit_disk(project, monkeypatch, 5_000_000)
    with pytest.raises(InputError, match=r"(?s)would fill the disk.*--run\.keep_last 0"):
        project.run(LONG)
    assert not project.out.exists()
    interrupt(project, 1, LONG | {"run.patience": 2})
    assert "may fill the disk" in project.warnings
    interrupt(project, 1, LONG | {"run.keep_last": 3})
    assert not project.warnings


def test_a_time_budget_is_refused_at_the_first_save_which_shows_the_speed(project, monkeypatch):
    limit_disk(project, monkeypatch, 5_000_000)
    with pytest.raises(InputError, match="would fill the disk"):
        project.run(LONG | {"run.max_minutes": 1000})
    assert len(project.log) == 1
    assert project.run({"run.max_minutes": 1000, "run.keep_last": 0})["epochs"] == 3


@pytest.mark.parametrize(
    "overrides",
    [
        {"run.max_steps": 1},
        {"pretraining.max_epochs": 12, "pretraining.n_save_every": 1, "pretraining.optimizer.use_averages": False},
        {"pretraining.max_epochs": 6, "pretraining.n_save_every": 1000, "run.keep_last": 2, "run.keep_best": 2},
    ],
)
def test_a_run_fits_in_the_space_that_it_took_and_not_in_half(project, monkeypatch, overrides):
    sizes = []
    write = manager.write_checkpoint
    monkeypatch.setattr(manager, "write_checkpoint", lambda *given: write(*given) or sizes.append(written(project)))
    project.run(overrides)
    peak = max(*sizes, written(project))
    limit_disk(project, monkeypatch, peak)
    project.run(overrides, overwrite=True)
    shutil.rmtree(project.out)
    limit_disk(project, monkeypatch, peak // 2)
    with pytest.raises(InputError, match="would fill the disk"):
        project.run(overrides)


def test_n_save_every_writes_weights_and_no_more_state(project, monkeypatch):
    checkpoints = []
    write = manager.write_checkpoint
    monkeypatch.setattr(manager, "write_checkpoint", lambda path, content: checkpoints.append(write(path, content)))
    summary = project.run({"pretraining.max_epochs": 2, "pretraining.n_save_every": 1})
    assert (len(checkpoints), len(project.log)) == (3, summary["steps"] + 2)
    assert project.weights("model1.temp.bin") == project.weights("model1.bin")

import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nlp_pretrain import ConfigError
from nlp_pretrain.events import StepFinished

from ..support import Crash, metrics


def test_tensorboard_reads_a_crashed_and_resumed_run_with_no_repeat(project):
    def crash(event):
        if isinstance(event, StepFinished) and event.epoch == 1 and event.words > 1100:
            raise Crash

    overrides = {"run.report_every": 1, "run.tensorboard": True}
    project.run(overrides | {"system.seed": 1})
    with pytest.raises(Crash):
        project.run(overrides, observe=crash, overwrite=True)
    assert metrics(project)[-1]["step"] > project.log[-1]["step"]
    with (project.out / "metrics.jsonl").open("a") as file:
        file.write('{"event": "prog')
    steps = project.run(overrides)["steps"]
    reader = EventAccumulator(str(project.out / "tensorboard")).Reload()
    assert [point.step for point in reader.Scalars("loss/train")] == list(range(1, steps + 1))
    assert [point.value for point in reader.Scalars("loss/train")] == pytest.approx(
        [m["loss"] for m in metrics(project)]
    )
    assert [point.value for point in reader.Scalars("loss/valid")] == pytest.approx(
        [e["valid_loss"] for e in project.log]
    )


def test_a_replaced_runs_events_go_with_it(project):
    project.run({"run.tensorboard": True})
    project.run({"pretraining.max_epochs": 4})
    assert list(project.out.glob("tensorboard/*"))
    project.run(overwrite=True)
    assert not list(project.out.glob("tensorboard/*"))


def test_tensorboard_without_its_extra(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[tensorboard\]'"):
        project.run({"run.tensorboard": True})

import numpy as np
import pytest

from nlp_pretrain import PretrainError
from nlp_pretrain.training.trainer import Trainer

from ..support import (
    interrupt,
    json_lines,
    make_texts,
    metrics,
    outcome,
    tensors,
)
from .settings import LONG, OPTIMIZER, PLATEAU, RATE, WARMUP, engines


def wreck(monkeypatch, steps):
    """At these steps of the run, an update goes badly wrong."""
    train_step = Trainer.train_step

    def step_and_wreck(trainer, step):
        stats = train_step(trainer, step)
        if trainer.state.step - 1 in steps:
            parameters = trainer.task.model.parameters
            parameters.values += np.random.default_rng(0).normal(scale=30, size=parameters.size).astype("f")
        return stats

    monkeypatch.setattr(Trainer, "train_step", step_and_wreck)


@engines
@pytest.mark.parametrize(("wrecked", "snapshot"), [(7, 6), (8, 8), (4, 3)])
def test_a_spike_rolls_back_to_the_snapshot_and_skips_its_batches(project, monkeypatch, engine, wrecked, snapshot):
    # Epochs end after steps 2, 5 and 8: the wreck of step 8 must not become that validation's snapshot.
    plain = LONG | {"run.engine": engine, f"{OPTIMIZER}.use_averages": False, "run.snapshot_every": 2}
    project.run(plain | {"run.max_steps": snapshot})
    expected = project.weights()
    wreck(monkeypatch, [wrecked])
    project.run(plain | {"run.max_steps": wrecked + 2}, overwrite=True)
    assert f"spiked at step {wrecked + 1}" in project.warnings
    assert (
        f"Rolled back to step {snapshot}, and skipped the batches of steps {snapshot} to {wrecked + 1}"
        in project.warnings
    )
    np.testing.assert_equal(tensors(project.weights()), tensors(expected))


def test_after_a_rollback_the_snapshots_higher_loss_is_no_spike(project, monkeypatch):
    project.write("corpus.jsonl", json_lines(make_texts(1500)))
    wreck(monkeypatch, [50])
    project.run(LONG | {"run.max_steps": 60, RATE: 0.03, "run.spike_factor": 1.2, "run.mask_rate": 0.5})
    assert project.warnings.count("spiked") == 1
    assert "Rolled back to step 0" in project.warnings


def test_repeated_spikes_stop_the_run_unless_the_guard_is_off(project, monkeypatch):
    wreck(monkeypatch, range(6, 99, 3))
    with pytest.raises(PretrainError, match=r"4 spikes.*diverged") as caught:
        project.run({"pretraining.max_epochs": 9})
    assert caught.value.exit_status == 1
    assert max(np.abs(array).max() for array in tensors(project.weights())) < 5
    assert project.run({"pretraining.max_epochs": 9, "run.spike_factor": None})["stop_reason"] == "max_epochs"


@engines
@pytest.mark.parametrize(
    "overrides",
    [
        {f"{OPTIMIZER}.@optimizers": "nlp_pretrain.AdamW.v1", f"{OPTIMIZER}.embed_rate_factor": 2.0, **WARMUP},
        {f"{OPTIMIZER}.@optimizers": "nlp_pretrain.SGD.v1", f"{RATE}.patience": 1, **PLATEAU, f"{RATE}.min_rate": 0.0},
    ],
    ids=["adamw", "sgd"],
)
@pytest.mark.slow
def test_all_of_it_together_resumes_exactly_after_every_step(project, monkeypatch, engine, overrides):
    overrides = overrides | {
        "pretraining.max_epochs": 2,
        "pretraining.batcher.size": 60,
        "pretraining.n_save_every": 5,
        **{"run.engine": engine, "run.accumulate": 2, "run.clip_global_norm": 0.5, "run.snapshot_every": 4},
        **{"run.valid_every_words": 300, "run.patience": 20, "run.keep_last": 1, "run.keep_best": 1},
        **{"run.report_every": 2, "run.test": str(project.corpus)},
    }
    wreck(monkeypatch, [6])
    whole = project.run(overrides, out=project.folder / "whole")
    assert "Rolled back to step 6" in project.warnings
    for _ in range(whole["steps"]):
        interrupt(project, 1, overrides)
    assert project.run(overrides)["test"] == whole["test"]
    assert outcome(project.out) == outcome(project.folder / "whole")


def test_real_texts_among_boilerplate_are_no_spikes(project):
    texts = ["This page was left blank on purpose , and is kept for the record ."] * 3000
    for index, text in enumerate(make_texts(40)):
        texts[300 + 400 * (index // 8)] += f" {text}"
    project.write("corpus.jsonl", json_lines(texts))
    overrides = {"pretraining.max_epochs": 1, "run.shuffle": False, "run.report_every": 1, RATE: 0.03}
    assert project.run(overrides)["stop_reason"] == "max_epochs"
    losses = [entry["loss"] for entry in metrics(project) if entry["loss"]][50:]
    assert max(losses) > 4 * np.median(losses)
    assert not project.warnings

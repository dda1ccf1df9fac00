"""Accumulation, our optimizers and schedules, spikes, stopping rules and retention."""

import json
import shutil
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from nlp_pretrain import ConfigError, PretrainError
from nlp_pretrain.data import from_files
from nlp_pretrain.engines.fused.cpu.engine import FusedEngine
from nlp_pretrain.engines.generic import GenericEngine
from nlp_pretrain.engines.parameters import Parameters
from nlp_pretrain.jit.team import Team
from nlp_pretrain.training import adam, optimizers
from nlp_pretrain.training.events import Stepped
from nlp_pretrain.training.own_optimizers import create_adamw, create_sgd

from .support import (
    fill_gradients,
    interrupt,
    json_lines,
    make_store,
    make_texts,
    metrics,
    outcome,
    script_validation,
    tensors,
)

OPTIMIZER = "pretraining.optimizer"
RATE = f"{OPTIMIZER}.learn_rate"
WARMUP = {f"{RATE}.@schedules": "nlp_pretrain.WarmupDecay.v1", f"{RATE}.peak": 0.01, f"{RATE}.warmup": 0.25}
PLATEAU = {f"{RATE}.@schedules": "nlp_pretrain.Plateau.v1", f"{RATE}.initial": 0.008, f"{RATE}.min_rate": 0.002}
LONG = {"pretraining.max_epochs": 1000}
engines = pytest.mark.parametrize("engine", ["fused", "generic"])


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only when a test says so."""
    now = SimpleNamespace(seconds=time.perf_counter())
    monkeypatch.setattr(time, "perf_counter", lambda: now.seconds)
    return now


def a_second_a_step(clock):
    def observe(event):
        clock.seconds += isinstance(event, Stepped)

    return observe


@engines
def test_accumulation_is_normalised_by_the_whole_steps_scored_tokens(project, monkeypatch, engine):
    calls, kind = [], FusedEngine if engine == "fused" else GenericEngine
    train = kind.train

    def spy(self, batch, scale):
        calls.append((self.count(batch), scale))
        return train(self, batch, scale)

    monkeypatch.setattr(kind, "train", spy)
    overrides = {"run.engine": engine, "run.accumulate": 4, "pretraining.batcher.size": 60, "pretraining.max_epochs": 1}
    summary = project.run(overrides)
    steps = [calls[start : start + 4] for start in range(0, len(calls), 4)]
    assert (summary["steps"], len(steps[-1]) < 4) == (len(steps), True)
    for step in steps:
        assert {scale for _, scale in step} == {1 / sum(count for count, _ in step)}


@pytest.mark.parametrize("max_norm", [None, 0.3])
def test_adamw_and_global_clipping_are_the_same_fused_or_not(max_norm):
    def make():
        return create_adamw(0.01, weight_decay=0.5, embed_rate_factor=3.0, grad_clip=0.2)

    with closing(Team(2)) as team:
        both = (
            adam.FusedAdam(make(), make_store(), max_norm, team),
            optimizers.ThincUpdater(make(), make_store(), max_norm),
        )
        for step in range(6):
            for updater in both:
                fill_gradients(updater.parameters, step)
                expected = np.linalg.norm(updater.parameters.gradients)
                assert updater.update() == pytest.approx(expected, rel=1e-4)
    for name, array in both[0].to_arrays().items():
        np.testing.assert_allclose(array, both[1].to_arrays()[name], rtol=1e-3, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("is_fused", [True, False])
def test_adamw_spares_biases_and_norms_and_hastens_embeddings(project, is_fused):
    with project.parts() as parts:
        store = Parameters(parts.learner.pipeline.tok2vec, parts.learner.head)
    store.reached[:] = True
    optimizer = create_adamw(0.01, weight_decay=0.5, embed_rate_factor=3.0, grad_clip=0.0)
    updater = (
        adam.FusedAdam(optimizer, store, None, Team(1)) if is_fused else optimizers.ThincUpdater(optimizer, store, None)
    )
    store.values.fill(1)
    store.gradients.fill(1)
    updater.update()
    # Adam's first step is the rate itself.
    expected = {"E": 0.97 * (1 - 0.015), "W": 0.99 * (1 - 0.005), "b": 0.99, "G": 0.99}
    for tensor in store.tensors:
        np.testing.assert_allclose(tensor.of(store.values), expected[tensor.key], rtol=1e-5, err_msg=tensor.name)


@pytest.mark.parametrize("nesterov", [True, False])
def test_sgd_with_momentum_and_a_global_clip(nesterov):
    store = make_store()
    updater = optimizers.build_updater(create_sgd(0.1, 0.8, nesterov, grad_clip=0.0), store, Team(1), max_norm=2.0)
    expected, velocity = store.values.copy(), 0
    for step in range(5):
        fill_gradients(store, step)
        gradient = store.gradients * 2 / max(2, np.linalg.norm(store.gradients))
        velocity = 0.8 * velocity + gradient
        expected -= 0.1 * (gradient + 0.8 * velocity if nesterov else velocity)
        updater.update()
    np.testing.assert_allclose(store.values, expected, atol=1e-6)


@pytest.mark.parametrize(
    "budget", [{"pretraining.max_epochs": 8}, {"run.max_steps": 24}, {"run.max_words": 5500}, {"run.max_minutes": 0.4}]
)
def test_warm_up_and_decay_span_any_budget(project, clock, budget):
    project.run(LONG | WARMUP | budget | {"run.report_every": 1}, observe=a_second_a_step(clock))
    rates = [entry["learn_rate"] for entry in metrics(project)]
    places = (np.arange(len(rates)) + 0.5) / len(rates)
    assert 22 <= len(rates) <= 32
    np.testing.assert_allclose(rates, 0.01 * np.minimum(places / 0.25, (1 - places) / 0.75), atol=0.0026)
    assert max(rates) > 0.009
    assert 0 < rates[-1] < 0.001


def test_a_plateau_shrinks_the_rate_and_stops_at_the_minimum(project, monkeypatch):
    script_validation(monkeypatch, [5, 4, 4, 4.5, 3, 3, 3, 3, 3])
    assert project.run(LONG | PLATEAU)["stop_reason"] == "min_learn_rate"
    assert [entry["learn_rate"] for entry in project.log] == [0.008] * 4 + [0.004] * 3 + [0.002] * 2
    script_validation(monkeypatch, [3, 3])
    assert project.run(LONG | PLATEAU | {f"{RATE}.min_rate": 0.001})["epochs"] == 11


def test_patience_counts_validations_in_mid_epoch_too(project, monkeypatch):
    script_validation(monkeypatch, [5, 6, 4, 4, 7])
    summary = project.run(LONG | {"run.patience": 2, "run.valid_every_words": 100})
    validations = [entry for entry in metrics(project) if entry["valid_loss"]]
    assert (summary["stop_reason"], len(validations), summary["epochs"]) == ("patience", 5, 1)
    assert summary["best"]["words"] == validations[2]["words"]
    assert project.log[-1]["valid_loss"] == 7
    assert project.run(LONG | {"run.patience": 2})["steps"] == summary["steps"]


@pytest.mark.parametrize("rule", [{"run.patience": 1}, PLATEAU])
def test_rules_that_need_validation_refuse_to_go_without(project, rule):
    with pytest.raises(ConfigError, match="needs validation"):
        project.run(rule | {"run.valid_share": 0})
    assert not project.out.exists()


def test_a_time_budget_counts_preparation_and_adds_up_across_resumes(project, clock):
    def observe(event):
        clock.seconds += {"Stepped": 1, "CorpusReady": 10}.get(type(event).__name__, 0)

    first = project.run(LONG | {"run.max_minutes": 0.5}, observe=observe)
    assert first["stop_reason"] == "max_minutes"
    assert first["seconds"] + first["prepare_seconds"] == pytest.approx(30, abs=1.5)
    second = project.run(LONG | {"run.max_minutes": 1}, observe=observe)
    assert second["prepare_seconds"] == pytest.approx(20, abs=0.1)
    assert second["seconds"] + second["prepare_seconds"] == pytest.approx(60, abs=1.5)


def test_a_corpus_that_would_eat_the_time_is_used_in_part_and_the_same_part_again(project, clock, monkeypatch):
    def observe(event):
        clock.seconds += {"Stepped": 10, "Tokenising": 5}.get(type(event).__name__, 0)

    monkeypatch.setattr(from_files, "CHUNK_CHARACTERS", 2000)
    project.write("corpus.jsonl", json_lines(make_texts(600)))
    first = project.run({"run.max_minutes": 1}, observe=observe)
    assert first["corpus"]["partial"]
    assert f"only the first {first['corpus']['texts']} texts" in project.cautions
    assert 60 < first["corpus"]["texts"] < 120
    shutil.rmtree(project.cache)
    assert project.run()["corpus"] == first["corpus"]
    elsewhere = project.run(LONG | {"run.max_steps": 1}, out=project.folder / "new", resume_path=project.out)
    assert elsewhere["corpus"]["texts"] == 600
    assert project.run(overwrite=True)["corpus"]["texts"] == 600
    assert project.run({"run.max_minutes": 1}, observe=observe, overwrite=True)["corpus"]["texts"] == 600


@engines
def test_valid_replaces_the_held_out_share_and_test_is_scored_with_the_best_weights(project, engine):
    # The more it learns of the training texts, the worse it does on these.
    other = str(project.write("other.txt", "\n".join(["ЖЖ ЮЮЮ 東京 ЯЯ"] * 40)))
    overrides = {"run.engine": engine, "run.valid": other, "run.test": other, RATE: 0.02}
    summary = project.run(overrides)
    assert (summary["words"], summary["corpus"]["valid_words"]) == (3 * summary["corpus"]["words"], 160)
    assert summary["best"]["epoch"] < 2
    assert summary["test"]["loss"] == pytest.approx(summary["best"]["valid_loss"], rel=1e-6)
    assert summary == json.loads((project.out / "summary.json").read_text()) == project.run(overrides)
    expected = project.weights()
    assert project.run(overrides | {"run.test": None}, overwrite=True)["test"] is None
    assert project.weights() == expected
    assert project.run(overrides)["test"] == summary["test"]


def test_the_best_state_is_found_for_the_test_in_the_folder_resumed_from(project, monkeypatch):
    script_validation(monkeypatch, [1, 2, 3, 4])
    test = {"run.test": str(project.corpus)}
    first = project.run(test, out=project.folder / "first")
    assert (
        project.run(test | {"pretraining.max_epochs": 4}, resume_path=project.folder / "first")["test"] == first["test"]
    )


def test_scoring_that_overruns_the_time_is_given_up_with_a_warning(project, clock, monkeypatch):
    evaluate = FusedEngine.evaluate

    def slowly(self, batch):
        clock.seconds += 60
        return evaluate(self, batch)

    monkeypatch.setattr(FusedEngine, "evaluate", slowly)
    large = str(project.write("large.jsonl", json_lines(make_texts(800))))
    overrides = {"run.max_minutes": 0.04, "run.valid": large, "run.test": large}
    summary = project.run(overrides, observe=a_second_a_step(clock))
    assert (summary["stop_reason"], summary["best"]["valid_loss"], summary["test"]) == ("max_minutes", None, None)
    assert project.cautions.count("The time ran out") == 2
    assert project.run(overrides)["test"]["loss"] > 0


def test_accuracy_is_the_share_of_bytes_that_are_right(project):
    project.write("corpus.jsonl", json_lines(["ab ab ab ab ab ab ab ab"] * 100))
    project.run({"run.valid": str(project.write("valid.txt", "ax ax ax ax ax ax\n" * 20)), RATE: 0.05})
    assert project.log[-1]["valid_accuracy"] == 0.5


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
    assert "may fill the disk" in project.cautions
    interrupt(project, 1, LONG | {"run.keep_last": 3})
    assert not project.cautions


def wreck(monkeypatch, steps, position):
    """At these steps of the run, an update goes badly wrong."""
    advance = optimizers.Updater.advance_schedules

    def advance_and_wreck(self, count=1):
        advance(self, count)
        position.step = position.step + 1 if position.is_running else count
        if position.is_running and position.step - 1 in steps:
            self.parameters.values += np.random.default_rng(0).normal(scale=30, size=self.parameters.size).astype("f")
        position.is_running = True

    monkeypatch.setattr(optimizers.Updater, "advance_schedules", advance_and_wreck)


@engines
@pytest.mark.parametrize(("wrecked", "snapshot"), [(7, 6), (8, 8), (4, 3)])
def test_a_spike_rolls_back_to_the_snapshot_and_skips_its_batches(project, monkeypatch, engine, wrecked, snapshot):
    # Epochs end after steps 2, 5 and 8: the wreck of step 8 must not become that validation's snapshot.
    plain = LONG | {"run.engine": engine, f"{OPTIMIZER}.use_averages": False, "run.snapshot_every": 2}
    project.run(plain | {"run.max_steps": snapshot})
    expected = project.weights()
    wreck(monkeypatch, [wrecked], SimpleNamespace(is_running=False, step=0))
    project.run(plain | {"run.max_steps": wrecked + 2}, overwrite=True)
    assert f"spiked at step {wrecked + 1}" in project.cautions
    assert (
        f"Rolled back to step {snapshot}, and skipped the batches of steps {snapshot} to {wrecked + 1}"
        in project.cautions
    )
    np.testing.assert_equal(tensors(project.weights()), tensors(expected))


def test_after_a_rollback_the_snapshots_higher_loss_is_no_spike(project, monkeypatch):
    project.write("corpus.jsonl", json_lines(make_texts(1500)))
    wreck(monkeypatch, [50], SimpleNamespace(is_running=False, step=0))
    project.run(LONG | {"run.max_steps": 60, RATE: 0.03, "run.spike_factor": 1.2, "run.mask_rate": 0.5})
    assert project.cautions.count("spiked") == 1
    assert "Rolled back to step 0" in project.cautions


def test_repeated_spikes_stop_the_run_unless_the_guard_is_off(project, monkeypatch):
    wreck(monkeypatch, range(6, 99, 3), position := SimpleNamespace(is_running=False, step=0))
    with pytest.raises(PretrainError, match=r"4 spikes.*diverged") as caught:
        project.run({"pretraining.max_epochs": 9})
    assert caught.value.exit_status == 1
    assert max(np.abs(array).max() for array in tensors(project.weights())) < 5
    position.is_running = False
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
def test_all_of_it_together_resumes_exactly_after_every_step(project, monkeypatch, engine, overrides):
    overrides = overrides | {
        "pretraining.max_epochs": 2,
        "pretraining.batcher.size": 60,
        "pretraining.n_save_every": 5,
        **{"run.engine": engine, "run.accumulate": 2, "run.clip_global_norm": 0.5, "run.snapshot_every": 4},
        **{"run.valid_every_words": 300, "run.patience": 20, "run.keep_last": 1, "run.keep_best": 1},
        **{"run.report_every": 2, "run.prefetch": 2, "run.test": str(project.corpus)},
    }
    wreck(monkeypatch, [6], position := SimpleNamespace(is_running=False, step=0))
    whole = project.run(overrides, out=project.folder / "whole")
    assert "Rolled back to step 6" in project.cautions
    for _ in range(whole["steps"]):
        position.is_running = False
        interrupt(project, 1, overrides)
    position.is_running = False
    assert project.run(overrides)["test"] == whole["test"]
    assert outcome(project.out) == outcome(project.folder / "whole")

"""Stopping rules, and the schedules that follow them."""

import shutil
import time
from types import SimpleNamespace

import numpy as np
import pytest

from nlp_pretrain import ConfigError
from nlp_pretrain.data import from_files
from nlp_pretrain.engines.fused.cpu.engine import CpuEngine
from nlp_pretrain.events import CorpusReady, StepFinished
from nlp_pretrain.reporting.console import ConsoleLine

from ..support import (
    json_lines,
    make_texts,
    metrics,
    script_validation,
)
from .settings import LONG, PLATEAU, RATE, WARMUP


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only when a test says so."""
    now = SimpleNamespace(seconds=time.perf_counter())
    monkeypatch.setattr(time, "perf_counter", lambda: now.seconds)
    return now


def a_second_a_step(clock):
    def observe(event):
        clock.seconds += isinstance(event, StepFinished)

    return observe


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
        clock.seconds += {"StepFinished": 1, "CorpusReady": 10}.get(type(event).__name__, 0)

    first = project.run(LONG | {"run.max_minutes": 0.5}, observe=observe)
    assert first["stop_reason"] == "max_minutes"
    assert first["seconds"] + first["prepare_seconds"] == pytest.approx(30, abs=1.5)
    second = project.run(LONG | {"run.max_minutes": 1}, observe=observe)
    assert second["prepare_seconds"] == pytest.approx(20, abs=0.1)
    assert second["seconds"] + second["prepare_seconds"] == pytest.approx(60, abs=1.5)


def test_a_corpus_that_would_eat_the_time_is_used_in_part_and_the_same_part_again(project, clock, monkeypatch):
    def observe(event):
        clock.seconds += {"StepFinished": 10, "TokenizerProgress": 5}.get(type(event).__name__, 0)

    monkeypatch.setattr(from_files, "CHUNK_CHARACTERS", 2000)
    project.write("corpus.jsonl", json_lines(make_texts(600)))
    first = project.run({"run.max_minutes": 1}, observe=observe)
    assert first["corpus"]["partial"]
    assert f"only the first {first['corpus']['texts']} texts" in project.warnings
    assert 60 < first["corpus"]["texts"] < 120
    shutil.rmtree(project.cache)
    assert project.run()["corpus"] == first["corpus"]
    elsewhere = project.run(LONG | {"run.max_steps": 1}, out=project.folder / "new", resume_path=project.out)
    assert elsewhere["corpus"]["texts"] == 600
    assert project.run(overwrite=True)["corpus"]["texts"] == 600
    assert project.run({"run.max_minutes": 1}, observe=observe, overwrite=True)["corpus"]["texts"] == 600


def test_scoring_that_overruns_the_time_is_given_up_with_a_warning(project, clock, monkeypatch):
    evaluate = CpuEngine.evaluate

    def slowly(self, batch):
        clock.seconds += 60
        return evaluate(self, batch)

    monkeypatch.setattr(CpuEngine, "evaluate", slowly)
    large = str(project.write("large.jsonl", json_lines(make_texts(800))))
    overrides = {"run.max_minutes": 0.04, "run.valid": large, "run.test": large}
    summary = project.run(overrides, observe=a_second_a_step(clock))
    assert (summary["stop_reason"], summary["best"]["valid_loss"], summary["test"]) == ("max_minutes", None, None)
    assert project.warnings.count("The time ran out") == 2
    assert project.run(overrides)["test"]["loss"] > 0


def test_a_continued_run_does_not_pay_again_for_a_lost_cache(project, clock):
    def observe(event):
        clock.seconds += {"StepFinished": 1, "TokenizerProgress": 5}.get(type(event).__name__, 0)

    first = project.run(LONG | {"run.max_minutes": 0.5}, observe=observe)
    shutil.rmtree(project.cache)
    second = project.run(LONG | {"run.max_minutes": 1}, observe=observe)
    assert second["prepare_seconds"] == first["prepare_seconds"] >= 5


def test_only_a_time_budget_warns_of_too_few_steps(project, clock):
    def lines(overrides, **options):
        def observe(event):
            clock.seconds += 60 * isinstance(event, CorpusReady)

        project.events.clear()
        project.run(LONG | overrides, observe=observe, **options)
        return "\n".join(event.text for event in project.events if isinstance(event, ConsoleLine))

    for _ in range(2):
        text = lines({"run.max_minutes": 0.5})
        assert "left time for only 1 step," in text
        assert "spacy train" not in text
        assert (project.out / "model-best.bin").exists()
    text = lines({"run.max_minutes": 5, "run.max_steps": 1}, overwrite=True)
    assert ("too few" in text, "spacy train" in text) == (False, True)

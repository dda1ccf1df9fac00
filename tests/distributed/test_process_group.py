"""Several ranks train as one rank does with gradient accumulation."""

import time

import numpy as np
import pytest

from nlp_pretrain.data import from_files, sampler
from nlp_pretrain.engines.fused.cpu import check
from nlp_pretrain.engines.fused.cpu.engine import CpuEngine
from nlp_pretrain.optim.cpu_adam import CpuAdam
from nlp_pretrain.optim.thinc import ThincOptimizer

from ..support import json_lines, make_texts
from .ranks import (
    ENDLESS,
    OPTIMIZER,
    SGD,
    SMALL,
    TWO,
    assert_alike,
    inject,
    record_calls,
    roughly,
    starts_ranks,
)

pytestmark = starts_ranks


@pytest.mark.parametrize(
    ("workers", "accumulate", "more"),
    [
        (3, 1, SGD | {"run.valid_every_words": 300, "pretraining.n_save_every": 4}),
        (2, 2, SGD | {"run.engine": "generic", "run.max_words": 1000}),
        (
            2,
            1,
            {f"{OPTIMIZER}.learn_rate.@schedules": "nlp_pretrain.WarmupDecay.v1", f"{OPTIMIZER}.learn_rate.peak": 1e-3},
        ),
    ],
)
def test_workers_give_what_accumulation_gives(project, monkeypatch, workers, accumulate, more):
    more = SMALL | more | {"run.valid": str(project.write("valid.jsonl", json_lines(make_texts(500, seed=1))))}
    more["run.test"] = str(project.corpus)
    builds = record_calls(project, monkeypatch, from_files.FileCorpus, "entry")
    summary = project.run(more | {"run.workers": workers, "run.accumulate": accumulate})
    alone = project.run(more | {"run.accumulate": workers * accumulate}, out=project.folder / "alone")
    assert_alike(project.out, project.folder / "alone")
    assert (summary["workers"], summary["threads"], alone["workers"]) == (workers, 1, 1)
    assert summary["test"]["loss"] == roughly(alone["test"]["loss"])
    assert builds() == [0, 0, 0]


def test_a_worker_masks_only_its_own_batches(project, monkeypatch):
    masked = record_calls(project, monkeypatch, sampler, "mask_batch")
    with project.parts(SMALL) as parts:
        assert len(list(parts.batches.epoch(0))) == 11
    project.run(TWO | {"pretraining.max_epochs": 1})
    # Each also has the probe, and the first has the one batch for validation.
    assert masked() == [0] * (6 + 2) + [1] * (5 + 1)


def test_all_skip_a_step_that_fails_in_one_and_all_roll_back(project, monkeypatch):
    train = CpuEngine.train

    def faulty(self, batch, scale):
        score = train(self, batch, scale)
        if batch.seed == seeds[3]:
            self._parameters.gradients[0] = np.nan
        return type(score)(score.loss * (100 if batch.seed == seeds[9] else 1), score.tokens)

    with project.parts(SMALL) as parts:
        seeds = [batch.seed for batch in parts.batches.epoch(0)]
    monkeypatch.setattr(CpuEngine, "train", faulty)
    project.run(TWO)
    assert "Skipped step 1" in project.warnings and "spiked at step 4" in project.warnings
    project.run(SMALL | {"run.accumulate": 2}, out=project.folder / "alone")
    assert_alike(project.out, project.folder / "alone")


def test_all_ranks_follow_rank_0s_clock(project, monkeypatch):
    def skip_ahead():
        real = time.perf_counter
        time.perf_counter = lambda: real() + 1000

    inject(monkeypatch, CpuEngine, "train", skip_ahead, rank=1, call=2)
    inject(monkeypatch, CpuEngine, "train", skip_ahead, rank=0, call=5)
    summary = project.run(ENDLESS | {"run.max_minutes": 10, "run.save_every_minutes": 5})
    assert (summary["stop_reason"], summary["steps"]) == ("max_minutes", 5)


def test_if_one_rank_falls_back_all_use_thincs_optimizer(project, monkeypatch):
    """Ours rounds differently, so the replicas would drift apart."""
    inject(monkeypatch, check, "check_cpu_kernels", lambda: 1 / 0, rank=1)
    thincs_steps = record_calls(project, monkeypatch, ThincOptimizer, "step")
    our_steps = record_calls(project, monkeypatch, CpuAdam, "step", label="ours")
    # Adam's own check steps both, so let it pass before the ranks start.
    project.run(SMALL | {"run.max_steps": 1}, out=project.folder / "alone")
    assert project.run(TWO | {"run.max_steps": 3})["engine"] == "fused"
    assert "Worker 1 runs the generic engine" in project.warnings
    assert (thincs_steps(), our_steps()) == ([0, 0, 0, 1, 1, 1], [])

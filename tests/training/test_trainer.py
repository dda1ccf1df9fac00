"""The step: accumulation, and losses that are not finite."""

import numpy as np
import pytest
import srsly

from nlp_pretrain import PretrainError
from nlp_pretrain.engines.fused.cpu.engine import CpuEngine
from nlp_pretrain.engines.generic import GenericEngine

from ..support import (
    CUSTOM_CODE,
    ENCODE,
    snapshot,
    tensors,
)
from .settings import engines


@engines
def test_accumulation_is_normalised_by_the_whole_steps_scored_tokens(project, monkeypatch, engine):
    calls, kind = [], CpuEngine if engine == "fused" else GenericEngine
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


def faulty(bad_steps, where="forward"):
    return {f"{ENCODE}.@architectures": "test.Faulty.v1", f"{ENCODE}.bad_steps": bad_steps, f"{ENCODE}.where": where}


def assert_all_finite(project):
    files = list(project.out.glob("*.bin"))
    assert files
    assert all(np.isfinite(array).all() for path in files for array in tensors(path.read_bytes()))
    assert all(np.isfinite(entry["loss"]) for entry in srsly.read_jsonl(project.out / "log.jsonl"))


@pytest.mark.parametrize("where", ["forward", "backward"])
def test_steps_that_are_not_finite_are_skipped(project, where):
    summary = project.run(faulty([1, 2, 3, 7], where), code_paths=[CUSTOM_CODE])
    assert summary["stop_reason"] == "max_epochs"
    assert project.warnings.count("not finite") == 4
    assert_all_finite(project)


@pytest.mark.parametrize("where", ["forward", "backward"])
def test_a_run_that_stays_so_has_diverged(project, where):
    with pytest.raises(PretrainError, match="diverged") as caught:
        project.run(faulty(list(range(5, 99)), where), code_paths=[CUSTOM_CODE])
    assert caught.value.exit_status == 1
    assert_all_finite(project)


@pytest.mark.parametrize("engine", ["fused", "generic"])
@pytest.mark.parametrize("valid_share", [0, 0.1])
def test_an_absurd_rate_diverges_and_spares_the_run_before(project, engine, valid_share):
    project.run()
    before = snapshot(project.out)
    overrides = {"pretraining.optimizer.learn_rate": 1e30, "run.engine": engine, "run.valid_share": valid_share}
    with pytest.raises(PretrainError, match="diverged"):
        project.run(overrides, overwrite=True)
    after = snapshot(project.out)
    assert b"Error: The run diverged" in after.pop("run.log").removeprefix(before.pop("run.log"))
    after.pop(".metrics.held", None)
    assert after == before

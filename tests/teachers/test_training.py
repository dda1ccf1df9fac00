"""Training on a teacher's targets."""

import shutil

import numpy as np
import pytest

from nlp_pretrain.config.options import RunOptions
from nlp_pretrain.events import ignore
from nlp_pretrain.objectives.teacher import TeacherTargets
from nlp_pretrain.run import prepare
from nlp_pretrain.tasks.tok2vec import teacher_stage
from nlp_pretrain.teachers.states import encoder, open_encoder

from ..support import json_lines, make_texts, mix, objective, read_json_lines
from .models import CHUNK, REAL

pytestmark = pytest.mark.slow


def test_a_student_learns_from_the_real_model_alike_on_both_engines(project):
    overrides = objective("Teacher", model=REAL, width=16) | {"pretraining.dropout": 0.0}
    overrides |= {"pretraining.optimizer.learn_rate": 0.02, "pretraining.max_epochs": 10, "run.precision": "fp32"}
    losses = []
    for engine in ("fused", "generic"):
        summary = project.run(overrides | {"run.engine": engine}, overwrite=True)
        assert summary["corpus"]["teacher_words"] == summary["corpus"]["words"]
        losses.append([entry["epoch_loss"] for entry in project.log])
    assert losses[0][-1] < 0.6 * losses[0][0]
    assert losses[0][:3] == pytest.approx(losses[1][:3], rel=0.01)


def test_each_token_is_trained_on_its_own_target(project, with_teacher, monkeypatch):
    """The stand-in's state for a token depends on its text alone, so a shifted row would show."""

    def states(self, passages):
        words = [
            p.text[start:end] for p in passages for start, end in zip(p.starts[p.wanted], p.ends[p.wanted], strict=True)
        ]
        return np.array([np.random.default_rng(list(word.encode())).normal(size=16) for word in words], "f")

    seen = {}
    original = TeacherTargets.states

    def batch_states(self, batch):
        found = original(self, batch)
        positions = self.scored(batch)
        for word, target in zip(batch.words[positions], found[positions], strict=True):
            assert abs(seen.setdefault(word, target).astype(int) - target).max() <= 1
        return found

    monkeypatch.setattr(encoder.Encoder, "states", states)
    monkeypatch.setattr(TeacherTargets, "states", batch_states)
    valid = project.write("valid.jsonl", json_lines(make_texts(9, seed=5)))
    project.write("corpus.jsonl", json_lines([*make_texts(30), " ".join(make_texts(25, seed=2))]))
    project.run(with_teacher | {"run.valid": str(valid), "run.test": str(valid)})
    assert len({target.tobytes() for target in seen.values()}) == len(seen) > 50


def test_in_a_mix_the_other_objective_gets_the_texts_with_no_targets(project, with_teacher, tiny):
    members = {"teacher": ("Teacher", {"model": tiny, "width": 8, "max_words": CHUNK}), "words": ("Words", {})}
    summary = project.run(mix(**members) | {"run.valid_share": 0})
    assert (summary["corpus"]["teacher_words"], summary["words"]) == (CHUNK, 3 * summary["corpus"]["words"])


def test_prepare_does_not_start_the_teacher(project):
    overrides = project.overrides(objective("Teacher", model="no/such/folder"))
    statistics, _ = prepare(RunOptions(config=project.config, output_dir=project.out, overrides=overrides), 1, ignore)
    assert len(statistics.samples) == 1


@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_gpu_learns_from_the_teacher_as_a_cpu_does(project, gpu, with_teacher, tiny, monkeypatch, is_mixed):
    # In the mix, the teacher leaves some texts without targets.
    teacher = {"model": tiny, "width": 8, "precision": "fp32", "max_words": 2 * CHUNK}
    overrides = mix(a=("Teacher", teacher), b=("Words", {"n_words": 20})) if is_mixed else with_teacher
    overrides |= {"run.engine": "fused", "run.precision": "fp32", "pretraining.max_epochs": 1}
    project.run(overrides)
    monkeypatch.setattr(
        teacher_stage, "open_encoder", lambda teacher, gpu_id, threads: open_encoder(teacher, -1, threads)
    )
    losses = []
    for gpu_id in (-1, 0):
        out = shutil.copytree(project.out, project.folder / f"on{gpu_id}")
        project.run(overrides | {"pretraining.max_epochs": 2}, out, gpu_id=gpu_id)
        losses.append(read_json_lines(out / "log.jsonl")[-1]["valid_loss"])
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)

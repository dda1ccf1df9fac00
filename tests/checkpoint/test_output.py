"""The files of a run, and its budgets."""

import json
import logging
import math
import subprocess
import sys

import pytest
from spacy.util import load_config
from thinc.api import get_current_ops

import nlp_pretrain
from nlp_pretrain.engines.fused.cpu.engine import cpu_precision

from ..support import outcome, script_validation


def weights_files(project):
    return sorted(path.name for path in project.out.glob("*.bin"))


def test_the_files_of_a_run(project):
    summary = project.run()
    assert sorted(path.name for path in project.out.iterdir()) == [
        *[
            "config.cfg",
            "log.jsonl",
            "metrics.jsonl",
            "model-best.bin",
            "model-last.bin",
            "model0.bin",
            "model1.bin",
            "model2.bin",
        ],
        *["run.log", "state", "summary.json", "train.cfg"],
    ]
    assert project.weights() == project.weights("model2.bin") != project.weights("model1.bin")
    assert summary == json.loads((project.out / "summary.json").read_text())
    assert (summary["engine"], summary["stop_reason"]) == ("fused", "max_epochs")
    assert summary["precision"] == cpu_precision("auto")
    assert summary["words_per_second"] == pytest.approx(summary["words"] / summary["seconds"], rel=1e-3)
    per_epoch = summary["corpus"]["words"] - summary["corpus"]["valid_words"]
    assert [(entry["epoch"], entry["nr_word"]) for entry in project.log] == [(n, (n + 1) * per_epoch) for n in range(3)]
    # The head starts by giving each of 256 bytes the same chance, and about 15% of words are scored.
    first = project.log[0]
    assert first["epoch_loss"] == pytest.approx(2 * math.log(256), rel=0.02)
    assert first["loss"] / first["epoch_loss"] == pytest.approx(0.15 * per_epoch, rel=0.3)


def test_the_best_weights_have_the_lowest_validation_loss(project, monkeypatch):
    script_validation(monkeypatch, [5.0, 3.0, 4.0, 3.5, 6.0, 7.0])
    summary = project.run({"pretraining.max_epochs": 6})
    assert (summary["best"]["epoch"], summary["best"]["valid_loss"]) == (1, 3.0)
    assert project.weights("model-best.bin") == project.weights("model1.bin")
    assert sorted(path.name for path in (project.out / "state").iterdir()) == [
        f"save-00000{n}.zip" for n in (2, 4, 5, 6)
    ]


def test_without_validation_the_newest_are_the_best(project):
    project.run({"run.valid_share": 0})
    assert project.weights("model-best.bin") == project.weights("model2.bin")
    assert [entry["valid_loss"] for entry in project.log] == [None] * 3


def test_n_save_epoch_and_skip_last(project):
    project.run({"pretraining.max_epochs": 5, "pretraining.n_save_epoch": 3}, skip_last=True)
    assert weights_files(project) == ["model-best.bin", "model0.bin", "model3.bin", "model4.bin"]
    assert [entry["epoch"] for entry in project.log] == [0, 3, 4]


def test_n_save_every_changes_no_weights(project):
    project.run({"pretraining.max_epochs": 1})
    expected, steps = project.weights(), project.log[0]["step"]
    project.run({"pretraining.max_epochs": 1, "pretraining.n_save_every": 2}, overwrite=True)
    assert [entry["step"] for entry in project.log] == [*range(2, steps + 1, 2), steps]
    assert project.weights() == expected != project.weights("model0.temp.bin")


def test_a_budget_ends_the_run_in_mid_epoch(project):
    summary = project.run({"run.max_words": 1000})
    assert summary["stop_reason"] == "max_words"
    assert 1000 <= summary["words"] < 1240
    assert weights_files(project) == ["model-best.bin", "model-last.bin", "model0.bin"]
    assert (project.log[-1]["epoch"], project.log[-1]["nr_word"]) == (1, summary["words"])
    assert project.log[-1]["valid_loss"] == summary["best"]["valid_loss"]


def test_a_budget_that_ends_with_an_epoch_saves_that_epoch(project):
    steps = project.run({"pretraining.max_epochs": 1})["steps"]
    expected = outcome(project.out)
    assert project.run({"run.max_steps": steps}, overwrite=True)["stop_reason"] == "max_steps"
    assert outcome(project.out) == expected


def test_the_seed_decides_the_weights(project):
    def weights(seed):
        project.run({"system.seed": seed}, overwrite=True)
        return project.weights()

    assert weights(1) == weights(1) != weights(2)


def test_the_python_interface_is_silent_and_leaves_things_as_they_were(project, capfd, caplog):
    config, ops = load_config(project.config), get_current_ops()
    before = config.to_str()
    project.write("out/notes.md", "mine")
    with caplog.at_level(logging.WARNING, "nlp_pretrain"):
        summary = nlp_pretrain.pretrain(config, str(project.out), overrides=project.overrides())
    assert summary["stop_reason"] == "max_epochs"
    assert "notes.md" in caplog.text
    assert capfd.readouterr() == ("", "")
    assert (config.to_str(), get_current_ops()) == (before, ops)


@pytest.mark.slow
def test_spacy_finds_our_functions_through_entry_points():
    code = """
import spacy
for name in ("Characters", "Vectors"):
    assert callable(spacy.registry.architectures.get(f"nlp_pretrain.{name}.v1")())
assert spacy.registry.readers.get("nlp_pretrain.Texts.v1")
assert spacy.registry.get("architectures", "spacy.PretrainCharacters.v1").__module__.startswith("spacy.")
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

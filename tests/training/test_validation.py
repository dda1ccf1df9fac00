"""Validation, and the test corpus."""

import json

import pytest

from ..support import (
    json_lines,
    script_validation,
)
from .settings import RATE, engines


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


def test_accuracy_is_the_share_of_bytes_that_are_right(project):
    project.write("corpus.jsonl", json_lines(["ab ab ab ab ab ab ab ab"] * 100))
    project.run({"run.valid": str(project.write("valid.txt", "ax ax ax ax ax ax\n" * 20)), RATE: 0.05})
    assert project.log[-1]["valid_accuracy"] == 0.5

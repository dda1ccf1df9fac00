import json
import statistics

import pytest

from nlp_pretrain.reporting.page import write_report

from ..commands import run_program


@pytest.mark.slow
def test_the_command_compares_names_the_best_and_the_report_shows_it(project, labelled):
    project.run({"pretraining.optimizer.learn_rate": 0.03})
    data = ["--train", labelled["paths.train"], "--dev", labelled["paths.dev"]]
    done = run_program("evaluate", project.out, *data, "--checkpoint", "all", "--seeds", 2, "--steps", 4)
    assert done.returncode == 0, done.stderr
    result = json.loads((project.out / "evaluation.json").read_text())
    scores = {name: each["scores"]["score"] for name, each in result["results"].items()}
    assert len(scores) == 4 and list(scores)[:2] == ["none", "model-best.bin"]
    assert len({tuple(score["values"]) for score in scores.values()}) > 1
    assert scores[result["best"]]["mean"] == max(score["mean"] for name, score in scores.items() if name != "none")
    assert "4 steps" in done.stdout and result["verdict"]["text"] in done.stdout
    assert "tag_acc" in done.stdout and " score " not in done.stdout
    html = write_report([project.out]).read_text(encoding="utf-8")
    for score in scores.values():
        cell = f"{statistics.mean(score['values']):.2f} ± {score['standard_error']:.2f}"
        deviation = f"{statistics.stdev(score['values']):.2f}"
        assert all(each in done.stdout and each in html for each in (cell, deviation))
    assert "since replaced" not in html
    project.run({"training.seed": 1}, overwrite=True)
    assert "since replaced" in write_report([project.out]).read_text(encoding="utf-8")
    assert "other files" not in project.warnings

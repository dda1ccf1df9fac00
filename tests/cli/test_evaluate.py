import json
import statistics

import pytest

from nlp_pretrain.cli import evaluate
from nlp_pretrain.evaluation.results import summarise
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
    assert "4 steps" in done.stdout and f"Best checkpoint: {result['best']}" in done.stdout
    html = write_report([project.out]).read_text(encoding="utf-8")
    for score in scores.values():
        cell = f"{statistics.mean(score['values']):.2f} ± {statistics.stdev(score['values']):.2f}"
        assert cell in done.stdout and cell in html
    assert "since replaced" not in html
    project.run({"training.seed": 1}, overwrite=True)
    assert "since replaced" in write_report([project.out]).read_text(encoding="utf-8")
    assert "other files" not in project.warnings


@pytest.mark.parametrize(
    ("baseline", "pretrained", "message"),
    [
        ([49, 50, 51], [54, 55, 56], "+5.00 points against no pretraining. Pretraining helped."),
        ([49, 50, 51], [50, 51, 52], "within the seeds' spread"),
        ([49, 50, 51], [44, 45, 46], "did not help"),
        ([50], [55], "chance"),
    ],
)
def test_the_verdict_allows_for_the_spread(tmp_path, capsys, baseline, pretrained, message):
    scores = {"none": [{"score": each} for each in baseline], "a.bin": [{"score": each} for each in pretrained]}
    evaluate._print_verdict(summarise(scores, {"a.bin": "digest"}, train="train", dev="dev", steps=1), tmp_path)
    output = capsys.readouterr().out
    assert message in output
    assert ("--paths.init_tok2vec a.bin" in output) == (pretrained > baseline)

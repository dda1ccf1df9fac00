"""`evaluate` and `check`."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
import srsly
from spacy.util import load_config

from nlp_pretrain import InputError, PretrainError
from nlp_pretrain.cli.evaluate import _verdict
from nlp_pretrain.evaluation.fit import check_fit
from nlp_pretrain.evaluation.lift import Request, evaluate
from nlp_pretrain.events import ignore
from nlp_pretrain.reporting.page import write_report

from ..support import EMBED, ENCODE, run_program


def request(project, labelled, **changes):
    data = Path(labelled["paths.train"])
    defaults = {"train": data, "dev": data, "checkpoints": [], "seeds": 1, "steps": 3, "overrides": {}, "gpu_id": -1}
    return Request(project.out, **defaults | changes)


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


def test_a_score_is_what_spacy_train_gives(project, labelled):
    project.run({"pretraining.optimizer.learn_rate": 0.03})
    oddly_named = project.write("$5 100%.spacy", Path(labelled["paths.dev"]).read_bytes())
    result = evaluate(request(project, labelled, steps=6, dev=oddly_named), ignore)
    options = [f"--{name}={value}" for name, value in labelled.items()]
    # spaCy counts steps from zero.
    options += ["--training.max_steps=5", "--training.eval_frequency=5", "-o", project.folder / "trained"]
    subprocess.run([sys.executable, "-m", "spacy", "train", project.out / "train.cfg", *options], check=True)
    expected = srsly.read_json(project.folder / "trained/model-last/meta.json")["performance"]["tag_acc"]
    means = {name: each["scores"]["tag_acc"]["mean"] for name, each in result["results"].items()}
    assert means["model-best.bin"] == pytest.approx(100 * expected) != means["none"]


@pytest.mark.parametrize(
    ("gain", "seeds", "said"),
    [(5, 3, "helped"), (1, 3, "within the seeds' spread"), (-5, 3, "did not help"), (5, 1, "chance")],
)
def test_the_verdict_allows_for_the_spread(gain, seeds, said):
    each = {"scores": {"score": {"deviation": 1.0}}}
    assert said in _verdict({"best": "a", "gain": gain, "seeds": seeds, "results": {"none": each, "a": each}})[0]


def test_wrong_input_is_refused(project, labelled):
    with pytest.raises(InputError, match="holds no weights"):
        evaluate(request(project, labelled), ignore)
    project.run()
    cases = {
        "does not exist": {"dev": project.folder / "missing.spacy"},
        "is damaged": {"train": project.write("bad.spacy", "text")},
        "spacy convert": {"train": project.corpus},
        "Did you mean model-last.bin": {"checkpoints": ["model-lats.bin"]},
        "has only a tok2vec": {"overrides": {"nlp.pipeline": ["tok2vec"]}},
        "don't fit": {"overrides": {f"{ENCODE}.width": 8}},
        "can't be trained on this data": {"overrides": {"corpora.train.max_length": 1}},
    }
    for message, changes in cases.items():
        with pytest.raises(PretrainError, match=message):
            evaluate(request(project, labelled, **changes), ignore)
    assert not (project.out / "evaluation.json").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({f"{ENCODE}.width": 8}, rf"(?s)layer hashembed0.E is \(100, 12\).*{ENCODE}.width: the file has width 12, and"),
        ({f"{ENCODE}.depth": 3}, f"{ENCODE}.depth: the file has depth 2, and the config 3"),
        ({f"{ENCODE}.window_size": 2}, f"{ENCODE}.window_size: the file has window 1"),
        ({f"{ENCODE}.maxout_pieces": 3}, f"{ENCODE}.maxout_pieces: the file has pieces 2, and the config 3"),
        ({f"{EMBED}.rows": [100, 31]}, rf"{EMBED}.rows: the file has rows \[100, 30\]"),
        ({f"{EMBED}.attrs": ["LOWER", "SHAPE"]}, f"{EMBED}.attrs: the file has attrs"),
        ({f"{EMBED}.include_static_vectors": True}, f"{EMBED}.include_static_vectors: the file has static vectors off"),
    ],
)
def test_check_names_the_layer_and_the_setting(project, vectors, changes, message):
    project.run({"run.max_steps": 1})
    with pytest.raises(InputError, match=message):
        check_fit(project.out / "model-best.bin", str(project.config), changes | {"paths.vectors": vectors["default"]})


def test_check_warns_when_spacy_train_would_not_load_the_weights(project):
    project.run({"run.max_steps": 1})
    weights, handoff = project.out / "model-best.bin", str(project.out / "train.cfg")
    assert check_fit(weights, handoff, {}).warnings == []
    (incomplete,) = check_fit(weights, str(project.config), {}).warnings
    assert "leaves out training.seed" in incomplete
    (unset,) = check_fit(weights, handoff, {"paths.init_tok2vec": None}).warnings
    assert f"is not set. Add --paths.init_tok2vec {weights}" in unset
    (other_file,) = check_fit(project.out / "model-last.bin", handoff, {}).warnings
    assert f"names {weights}" in other_file
    (listener,) = check_fit(weights, handoff, {"pretraining.component": "tagger"}).warnings
    assert 'set component = "tok2vec"' in listener
    config = load_config(handoff)
    config["pretraining"] = {}
    done = run_program("check", weights, "-", input=config.to_str(interpolate=False))
    assert done.returncode == 0 and "fits components.tok2vec" in done.stdout and "block is empty" in done.stdout
    assert run_program("check", project.corpus, handoff).returncode == 2

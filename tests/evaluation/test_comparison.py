import json
from pathlib import Path

import pytest
import srsly
from spacy.cli.train import train as spacy_train

from nlp_pretrain import InputError, PretrainError
from nlp_pretrain.evaluation.comparison import EvaluationOptions, compare_weights
from nlp_pretrain.events import ignore
from nlp_pretrain.utils.files import digest

from ..support import ENCODE


def options_for(project, labelled, **changes):
    data = Path(labelled["paths.train"])
    defaults = {"train": data, "dev": data, "checkpoints": [], "seeds": 1, "steps": 3, "overrides": {}, "gpu_id": -1}
    return EvaluationOptions(folder=project.out, **defaults | changes)


@pytest.mark.slow
def test_a_score_is_what_spacy_train_gives(project, labelled):
    project.run({"pretraining.optimizer.learn_rate": 0.03})
    oddly_named = project.write("$5 100%.spacy", Path(labelled["paths.dev"]).read_bytes())
    result = compare_weights(options_for(project, labelled, steps=6, dev=oddly_named), ignore)
    # spaCy counts steps from zero.
    overrides = labelled | {"training.max_steps": 5, "training.eval_frequency": 5}
    spacy_train(project.out / "train.cfg", project.folder / "trained", overrides=overrides)
    expected = srsly.read_json(project.folder / "trained/model-last/meta.json")["performance"]["tag_acc"]
    means = {name: each["scores"]["tag_acc"]["mean"] for name, each in result["results"].items()}
    assert means["model-best.bin"] == pytest.approx(100 * expected) != means["none"]


@pytest.mark.slow
def test_the_keys_of_evaluation_json(project, labelled):
    """As release 0.1.0 writes them, and in its order. Keys may be added."""
    project.run({"run.max_steps": 1})
    returned = compare_weights(options_for(project, labelled, steps=1, overrides={"run.threads": 1}), ignore)
    written = json.loads((project.out / "evaluation.json").read_text())
    assert written == returned
    assert list(written) == ["train", "dev", "steps", "seeds", "best", "gain", "results"]
    assert [written[key] for key in ("train", "steps", "seeds", "best")] == [
        labelled["paths.train"],
        1,
        1,
        "model-best.bin",
    ]
    assert list(written["results"]) == ["none", "model-best.bin"]
    for result in written["results"].values():
        assert list(result) == ["digest", "scores"]
        assert list(result["scores"]) == ["tag_acc", "score"]
        for stats in result["scores"].values():
            assert list(stats.items()) == [("mean", stats["mean"]), ("deviation", None), ("values", [stats["mean"]])]
    baseline, pretrained = written["results"].values()
    assert (baseline["digest"], pretrained["digest"]) == (None, digest(project.weights("model-best.bin")))
    assert written["gain"] == pretrained["scores"]["score"]["mean"] - baseline["scores"]["score"]["mean"]


@pytest.mark.slow
def test_wrong_input_is_refused(project, labelled):
    with pytest.raises(InputError, match="holds no weights"):
        compare_weights(options_for(project, labelled), ignore)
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
            compare_weights(options_for(project, labelled, **changes), ignore)
    assert not (project.out / "evaluation.json").exists()

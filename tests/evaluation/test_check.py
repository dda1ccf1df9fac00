import pytest

from nlp_pretrain import InputError
from nlp_pretrain.commands.check import check

from ..support import (
    EMBED,
    ENCODE,
    Project,
    make_texts,
)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """One finished run for all these tests, which only read it."""
    project = Project(tmp_path_factory.mktemp("run"), make_texts(60))
    project.run({"run.max_steps": 1})
    return project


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
    with pytest.raises(InputError, match=message):
        check(project.out / "model-best.bin", str(project.config), changes | {"paths.vectors": vectors["default"]})


def test_check_warns_when_spacy_train_would_not_load_the_weights(project):
    weights = project.out / "model-best.bin"
    handoff = str(project.out / "train.cfg")
    assert check(weights, handoff, {}).warnings == []
    (incomplete,) = check(weights, str(project.config), {}).warnings
    assert "leaves out training.seed" in incomplete
    (unset,) = check(weights, handoff, {"paths.init_tok2vec": None}).warnings
    assert f"is not set. Add --paths.init_tok2vec {weights}" in unset
    (other_file,) = check(project.out / "model-last.bin", handoff, {}).warnings
    assert f"names {weights}" in other_file
    (listener,) = check(weights, handoff, {"pretraining.component": "tagger"}).warnings
    assert 'set component = "tok2vec"' in listener

"""Stock spaCy starts from our weights, through train.cfg."""

import numpy as np
import pytest
import spacy
from spacy.training.initialize import init_nlp
from spacy.util import load_config

from nlp_pretrain import ConfigError

from ..support import CONFIG, CUSTOM_CODE, EMBED, ENCODE, VECTORS_OBJECTIVE, tensors

CNN = {
    "@architectures": "spacy.HashEmbedCNN.v2",
    **{"width": 8, "depth": 1, "embed_size": 40, "window_size": 1, "maxout_pieces": 2},
    **{"subword_features": True, "pretrained_vectors": None},
}
LISTENER = {"@architectures": "spacy.Tok2VecListener.v1", "width": 12, "upstream": "*"}
NER = {
    "@architectures": "spacy.TransitionBasedParser.v2",
    **{"state_type": "ner", "extra_state_tokens": False, "hidden_width": 6, "maxout_pieces": 2, "use_upper": True},
}
BAG_OF_WORDS = {
    "@architectures": "spacy.TextCatBOW.v3",
    "exclusive_classes": True,
    "ngram_size": 1,
    "no_output_layer": False,
}
CLASSIFIERS = {
    "ensemble": {"@architectures": "spacy.TextCatEnsemble.v2", "linear_model": BAG_OF_WORDS},
    "cnn": {"@architectures": "spacy.TextCatCNN.v2", "exclusive_classes": True},
}


def add_component(project, name, model, keep_others=False):
    config = load_config(project.config)
    config["components"] = (config["components"] if keep_others else {}) | {name: {"factory": name, "model": model}}
    config["nlp"]["pipeline"] = list(config["components"])
    config["pretraining"]["component"] = name
    config.to_disk(project.config)


def assert_training_starts_from_our_weights(project, labelled, component, layer=""):
    nlp = init_nlp(load_config(project.out / "train.cfg", overrides=labelled))
    model = nlp.get_pipe(component).model
    loaded = tensors((model.get_ref(layer) if layer else model).to_bytes())
    np.testing.assert_equal(loaded, tensors(project.weights("model-best.bin")))
    assert project.weights("model0.bin") != project.weights("model2.bin")
    assert np.isfinite(nlp("The cook sold tea").tensor).all()


@pytest.mark.parametrize(
    ("overrides", "engine"),
    [
        ({}, "fused"),
        ({"pretraining.component": "tagger"}, "fused"),
        ({"pretraining.component": "tagger", "pretraining.layer": "tok2vec"}, "fused"),
        ({f"{ENCODE}.@architectures": "spacy.MishWindowEncoder.v2"}, "fused"),
        (
            {
                f"{EMBED}.@architectures": "spacy.CharacterEmbed.v2",
                f"{EMBED}.rows": 50,
                f"{EMBED}.nM": 4,
                f"{EMBED}.nC": 4,
            },
            "fused",
        ),
        (
            {
                "components.tok2vec.model.@architectures": "spacy.Tok2Vec.v1",
                f"{EMBED}.@architectures": "spacy.MultiHashEmbed.v1",
                f"{ENCODE}.@architectures": "spacy.MaxoutWindowEncoder.v1",
            },
            "fused",
        ),
        (
            {
                "components.tok2vec.model.@architectures": "spacy.Tok2Vec.v1",
                f"{ENCODE}.@architectures": "spacy.MishWindowEncoder.v1",
            },
            "fused",
        ),
    ],
    ids=["shared", "listening component", "listener", "mish", "characters", "legacy", "legacy mish"],
)
def test_a_shared_tok2vec(project, labelled, overrides, engine):
    assert project.run(overrides)["engine"] == engine
    assert_training_starts_from_our_weights(project, labelled, "tok2vec")


@pytest.mark.parametrize(("embed", "engine"), [("v2", "fused"), ("v1", "fused")])
@pytest.mark.slow
def test_static_vectors_and_the_vectors_objective(project, labelled, vectors, embed, engine):
    static = {f"{EMBED}.@architectures": f"spacy.MultiHashEmbed.{embed}", f"{EMBED}.include_static_vectors": True}
    assert project.run(VECTORS_OBJECTIVE | static | {"paths.vectors": vectors["default"]})["engine"] == engine
    assert_training_starts_from_our_weights(project, labelled, "tok2vec")


@pytest.mark.parametrize("layer", ["tok2vec", ""])
@pytest.mark.parametrize(("name", "model"), [("ner", NER), *(("textcat", model) for model in CLASSIFIERS.values())])
def test_a_tok2vec_inside_a_component(project, labelled, name, model, layer):
    add_component(project, name, model | {"tok2vec": CNN})
    assert project.run({"pretraining.layer": layer})["engine"] == "fused"
    assert_training_starts_from_our_weights(project, labelled, name, "tok2vec")


def test_a_list_of_corpora_and_a_relative_base_model(project, labelled, monkeypatch):
    monkeypatch.chdir(project.folder)
    spacy.blank("en").to_disk("base")
    callback = {"initialize.before_init.@callbacks": "spacy.copy_from_base_model.v1"}
    project.run(callback | {"initialize.before_init.tokenizer": "base", "paths.raw_text": ["corpus.jsonl"] * 2})
    monkeypatch.chdir(project.out)
    assert_training_starts_from_our_weights(project, labelled, "tok2vec")


def test_a_listener_inside_an_entity_recogniser(project, labelled):
    add_component(project, "ner", NER | {"tok2vec": LISTENER}, keep_others=True)
    project.run({"pretraining.layer": "tok2vec"})
    assert_training_starts_from_our_weights(project, labelled, "tok2vec")


def test_a_component_with_no_tok2vec_is_refused(project):
    add_component(project, "textcat", BAG_OF_WORDS)
    with pytest.raises(ConfigError, match="none to pretrain"):
        project.run()


@pytest.mark.parametrize("objective", ["spacy.PretrainCharacters.v1", "test.WordLength.v1"])
@pytest.mark.slow
def test_a_sourced_tok2vec_goes_on_from_its_weights(project, labelled, objective):
    project.run({"system.seed": 7})
    source = init_nlp(load_config(project.out / "train.cfg", overrides=labelled))
    source.to_disk(project.folder / "trained")
    before = tensors(project.weights("model-best.bin"))

    own = CONFIG[CONFIG.index("[components.tok2vec]") : CONFIG.index("[components.tagger]")]
    sourced = f'[components.tok2vec]\nsource = "{(project.folder / "trained").as_posix()}"\n'
    project.write("config.cfg", CONFIG.replace(own, sourced).replace(f"${{{ENCODE}.width}}", "12"))
    overrides = {"pretraining.objective.@architectures": objective, "pretraining.optimizer.learn_rate": 1e-4}
    project.run(overrides, overwrite=True, code_paths=[CUSTOM_CODE])
    for old, new in zip(before, tensors(project.weights()), strict=True):
        np.testing.assert_allclose(new, old, atol=0.003)
    assert_training_starts_from_our_weights(project, labelled, "tok2vec")

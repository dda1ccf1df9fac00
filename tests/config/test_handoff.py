"""Stock spaCy starts from our weights, through train.cfg."""

import numpy as np
import pytest
import spacy
from spacy.cli.train import train as spacy_train
from spacy.training.initialize import init_nlp
from spacy.util import load_config

from nlp_pretrain import ConfigError, check, pretrain

from ..support import CONFIG, CUSTOM_CODE, EMBED, ENCODE, VECTORS_OBJECTIVE, tensors
from ..tasks.pipeline import toy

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


@pytest.mark.slow
def test_spacy_train_keeps_sourced_listeners_whole_and_new_ones_get_our_weights(tmp_path, trained):
    config = toy.config(["tagger", "parser", "ner"])
    config["components"] |= {name: {"source": str(trained)} for name in ("tok2vec", "tagger", "parser")}
    config["training"] = {"frozen_components": ["tagger"]}
    project = toy.PipelineProject(tmp_path, config)
    project.run({"run.task": "tok2vec", "pretraining.component": "tagger", "pretraining.optimizer.learn_rate": 0.1})
    assert "gains nothing from this run: tagger (frozen), parser (sourced)" in project.warnings
    still = {"training.max_steps": 1, "training.eval_frequency": 1, "training.optimizer.learn_rate": 0.0}
    spacy_train(project.out / "train.cfg", tmp_path / "new", overrides=still | {"paths.dev": project.labels})
    old, new = (spacy.load(folder) for folder in (trained, tmp_path / "new/model-last"))
    assert new.get_pipe("tok2vec").listening_components == ["ner"]
    weights = tensors(project.weights("model-best.bin"))
    np.testing.assert_equal(tensors(new.get_pipe("tok2vec").model.to_bytes()), weights)
    for text in toy.paragraphs(5):
        np.testing.assert_equal(*(nlp(text).to_array(["TAG", "HEAD", "DEP"]) for nlp in (old, new)))
    assert check(project.out / "model-best.bin", project.out / "train.cfg") == []
    assert "tagger (frozen), parser (sourced)" in check(project.out / "model-best.bin", project.config)[0]


def test_a_frozen_component_that_train_cfg_cannot_keep_whole_is_refused(project):
    with pytest.raises(ConfigError, match=r"tagger \(frozen\)"):
        project.run({"training.frozen_components": ["tagger"]})
    assert not list(project.out.glob("*.bin"))


@pytest.mark.parametrize("name", ["pretrain", "raw"])
def test_train_cfg_has_no_path_that_spacy_train_does_not_read(project, labelled, name):
    config = load_config(project.config)
    config["paths"] |= {"root": str(project.folder), "train": None, "dev": None}
    config["corpora"], config["pretraining"]["corpus"] = {name: config["corpora"]["pretrain"]}, f"corpora.{name}"
    config["paths"]["raw_text"] = "${paths.root}/corpus.jsonl"
    config.to_disk(project.config)
    pretrain(project.config, project.out, overrides={"run.max_steps": 1, "run.cache_dir": project.folder / "cache"})
    lines = (project.out / "train.cfg").read_text(encoding="utf-8").splitlines()
    assert [line.split()[0] for line in lines if project.folder.name in line] == ["init_tok2vec"]
    init_nlp(load_config(project.out / "train.cfg", overrides=labelled))

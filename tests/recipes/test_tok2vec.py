"""`init`: its configs pretrain, and stock spaCy trains from what they give."""

import signal

import pytest
from spacy.cli.init_config import init_config
from spacy.training.initialize import init_nlp
from spacy.util import load_config, load_config_from_str
from typer.testing import CliRunner

import nlp_pretrain
from nlp_pretrain import ConfigError
from nlp_pretrain.cli import app
from nlp_pretrain.config.components import tok2vec_place
from nlp_pretrain.config.load import load_settings
from nlp_pretrain.recipes import InitOptions
from nlp_pretrain.recipes.options import PRESETS
from nlp_pretrain.recipes.tok2vec import tok2vec_config

from ..support import CONFIG, tensors

COMPONENTS = ["tagger", "parser", "ner", "spancat", "textcat"]


def for_new_pipeline(lang, pipeline, preset, teacher):
    return tok2vec_config(InitOptions(lang=lang, pipeline=pipeline, preset=preset, teacher=teacher))


def for_config(source, preset, teacher):
    return tok2vec_config(InitOptions(source=source, preset=preset, teacher=teacher))


def pretrain_and_load(project, text, labelled, component="tok2vec"):
    project.write("config.cfg", text)
    assert project.run({"run.max_steps": 2})["engine"] == "fused"
    nlp = init_nlp(load_config(project.out / "train.cfg", overrides=labelled))
    model = nlp.get_pipe(component).model
    held = tensors((model if component == "tok2vec" else model.get_ref("tok2vec")).to_bytes())
    assert all((ours == theirs).all() for ours, theirs in zip(tensors(project.weights()), held, strict=True))
    return nlp


@pytest.mark.slow
def test_every_component_listens_to_the_pretrained_layer(project, labelled):
    nlp = pretrain_and_load(project, for_new_pipeline("de", COMPONENTS, "small", None), labelled)
    assert (nlp.lang, nlp.get_pipe("tok2vec").listening_components) == ("de", COMPONENTS)


def test_presets_grow_and_each_has_a_budget_and_keeps_few_files():
    texts = [for_new_pipeline("en", ["ner"], name, None) for name in PRESETS]
    settings = [load_settings(load_config_from_str(text), {}) for text in texts]
    assert [each.config["components"]["tok2vec"]["model"]["encode"]["width"] for each in settings] == [96, 160, 256]
    assert all(each.run.max_minutes and each.run.keep_last for each in settings)
    assert all(len(text.splitlines()) < 110 for text in texts)


@pytest.mark.parametrize("pretraining", [False, True])
@pytest.mark.slow
def test_from_keeps_the_users_pipeline(project, labelled, pretraining):
    old = init_config(lang="en", pipeline=["tagger", "ner"], pretraining=pretraining)
    old["training"]["dropout"] = 0.33
    text = for_config(str(project.write("old.cfg", old.to_str(interpolate=False))), "large", None)
    new = load_config_from_str(text)
    assert all(new[section] == old[section] for section in ("nlp", "components", "training", "initialize"))
    pretrain_and_load(project, text, labelled)
    weights = {"paths.init_tok2vec": str(project.out / "model-best.bin")}
    assert init_nlp(load_config(project.config, overrides=labelled | weights)).pipe_names == old["nlp"]["pipeline"]


@pytest.mark.parametrize("block", ["", "[pretraining]\nmax_epochs = 3\n"])
@pytest.mark.slow
def test_from_finds_a_tok2vec_inside_a_component(project, labelled, block):
    old = block + '[nlp]\nlang = "en"\npipeline = ["sentencizer", "ner"]\n[components]\n'
    old += '[components.sentencizer]\nfactory = "sentencizer"\n[components.ner]\nfactory = "ner"\n'
    pretrain_and_load(project, for_config(str(project.write("old.cfg", old)), "small", None), labelled, "ner")


def test_a_shared_tok2vec_that_nothing_listens_to_is_passed_over_or_warned_of(project):
    old = CONFIG[: CONFIG.index("[components.tagger.model]")]
    new = load_config_from_str(for_config(str(project.write("old.cfg", old)), "small", None))
    assert (new["pretraining"]["component"], new["pretraining"]["layer"]) == ("tagger", "tok2vec")
    project.write("config.cfg", old + "[pretraining]\nmax_epochs = 1\n")
    project.run()
    assert "No component listens to tok2vec, so its weights can't help tagger" in project.warnings


def test_from_finds_a_tok2vec_inside_a_sourced_component():
    config = {"nlp": {"pipeline": ["ner"]}, "components": {"ner": {"source": "trained"}}}
    assert tok2vec_place(config) == {"component": "ner", "layer": "tok2vec"}


def test_from_leaves_a_labelled_corpus_alone(project):
    old = project.write("old.cfg", CONFIG.replace("[pretraining]\n", '[pretraining]\ncorpus = "corpora.train"\n'))
    new = load_config_from_str(for_config(str(old), "small", None))
    assert (new["corpora"]["train"]["path"], new["pretraining"]["corpus"]) == ("${paths.train}", "corpora.pretrain")


def test_from_keeps_the_users_reader_but_lets_raw_text_replace_its_path(project):
    old = project.write("old.cfg", CONFIG.replace("${paths.raw_text}", '"mine.txt"'))
    new = load_config_from_str(for_config(str(old), "small", None))
    assert load_settings(new, {}).reader["path"] == "mine.txt"
    reader = load_settings(new, {"paths.raw_text": "other.txt"}).reader
    assert (reader["path"], reader["min_length"]) == ("other.txt", 1)


@pytest.mark.parametrize("name", ["org/model", 'a "b"\n[run]\n# é', "cost$5 100%"])
def test_the_teachers_name_stays_text(name):
    settings = load_settings(load_config_from_str(for_new_pipeline("en", ["ner"], "small", name)), {})
    assert (settings.objective["@architectures"], settings.objective["model"]) == ("nlp_pretrain.Teacher.v1", name)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("en", ["lemmatizer"], "small", None), "not one of tagger"),
        (("en", [], "small", None), "not one of tagger"),
        (("en", ["ner"], "smal", None), "Did you mean small"),
        (("qq", ["ner"], "small", None), "nlp.lang"),
    ],
)
def test_wrong_choices_are_refused(arguments, message):
    with pytest.raises(ConfigError, match=message):
        for_new_pipeline(*arguments)


def test_a_pipeline_with_no_tok2vec_is_refused(project):
    old = project.write("old.cfg", init_config(lang="en", pipeline=["textcat"]).to_str(interpolate=False))
    with pytest.raises(ConfigError, match="no tok2vec to pretrain"):
        for_config(str(old), "small", None)


def test_the_command_never_overwrites_unasked(project, monkeypatch):
    # The command's handlers would end the test process.
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)
    words = ["init", str(project.config), "--from", str(project.config)]
    refused = CliRunner().invoke(app, words)
    assert (refused.exit_code, project.config.read_text()) == (2, CONFIG) and "--overwrite" in refused.stderr
    assert CliRunner().invoke(app, [*words, "--overwrite"]).exit_code == 0
    assert "nlp_pretrain.Words.v1" in project.config.read_text()


def test_an_error_about_the_config_names_its_file(tmp_path):
    (source := tmp_path / "rules.cfg").write_text('[nlp]\nlang = "en"\npipeline = []\n[components]\n', encoding="utf-8")
    with pytest.raises(ConfigError, match=r"The config \S+rules.cfg's pipeline has no tok2vec"):
        nlp_pretrain.init(tmp_path / "new.cfg", source=source)

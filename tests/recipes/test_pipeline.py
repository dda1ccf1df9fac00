"""`init` with labels or a trained pipeline."""

import signal
from types import SimpleNamespace

import pytest
import spacy
from spacy.tokens import Doc, DocBin
from spacy.training import Example
from spacy.training.initialize import init_nlp
from spacy.util import load_config_from_str
from typer.testing import CliRunner

from nlp_pretrain import ConfigError, InputError
from nlp_pretrain.cli import app
from nlp_pretrain.config.load import load_settings
from nlp_pretrain.recipes import InitOptions, make_config, teachers

TABLE = "text,label\ngood,pos\nbad,neg\nfine,pos\npoor,neg\n"
BAG_OF_WORDS = """[nlp]
lang = "de"
pipeline = ["cats"]
[components]
[components.cats]
factory = "textcat"
[components.cats.model]
@architectures = "spacy.TextCatBOW.v3"
exclusive_classes = true
ngram_size = 1
no_output_layer = false
"""
PARSER = '[nlp]\nlang = "xx"\npipeline = ["parser"]\n[components]\n[components.parser]\nfactory = "parser"\n'
TRANSFORMER = PARSER.replace('"parser"', '"transformer"').replace(".parser", ".transformer")
TINY = {
    "@architectures": "spacy.HashEmbedCNN.v2",
    **{"width": 8, "depth": 1, "embed_size": 50, "window_size": 1, "maxout_pieces": 2},
    **{"subword_features": False, "pretrained_vectors": None},
}


def treebank(vocab):
    docs = []
    for name in ("Ada", "Bob", "Cy"):
        words = [name, "of", "New", "York", "left"]
        tokens = {"tags": list("NPNNV"), "pos": ["NOUN"] * 4 + ["VERB"], "lemmas": words, "heads": [4, 3, 3, 0, 4]}
        doc = Doc(vocab, words=words, deps=[*"abcd", "ROOT"], ents=["B-PER", *"OOOO"], **tokens)
        doc.spans["my$key"] = [doc.char_span(0, len(name) + 12, "WHO")]
        doc.cats = {"a": 1.0, "b": float(name == "Ada")}
        docs.append(doc)
    return docs


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Their folder's name must stay text in a config."""
    folder = tmp_path_factory.mktemp("init") / 'a $5 "é"'
    folder.mkdir()
    nlp = spacy.blank("xx")
    nlp.tokenizer.add_special_case("NewYork", [{"ORTH": "New"}, {"ORTH": "York"}])
    nlp.add_pipe("tok2vec", config={"model": TINY})
    listener = {"@architectures": "spacy.Tok2VecListener.v1", "width": 8}
    nlp.add_pipe("tagger", config={"model": {"@architectures": "spacy.Tagger.v2", "tok2vec": listener}})
    nlp.add_pipe("senter", config={"model": {"@architectures": "spacy.Tagger.v2", "tok2vec": TINY}})
    ruler = nlp.add_pipe("entity_ruler")
    docs = treebank(nlp.vocab)
    nlp.initialize(lambda: [Example(doc, doc) for doc in docs])
    ruler.add_patterns([{"label": "PER", "pattern": "Ada"}])
    nlp.disable_pipe("senter")
    nlp.to_disk(folder / "trained")
    DocBin(docs=docs).to_disk(folder / "all.spacy")
    texts = {"table.csv": TABLE, "other.csv": "text,label\nnice,pos\nsad,neg\n", "bow.cfg": BAG_OF_WORDS}
    for name, text in (texts | {"parser.cfg": PARSER, "transformer.cfg": TRANSFORMER}).items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def init(files, monkeypatch):
    monkeypatch.chdir(files)
    # These tests' models have no head, and are not on the hub.
    monkeypatch.setattr(teachers, "find_offer", lambda *arguments: None)

    def init(train=None, **options):
        events = []
        text = make_config(InitOptions(train=[train] if train else [], **options), events.append)
        settings = load_settings(load_config_from_str(text), {})
        said = "\n".join(event.text for event in events)
        return SimpleNamespace(text=text, config=settings.config, run=settings.run, said=said)

    return init


def test_the_components_follow_from_the_labels_and_can_be_trained(init, files):
    result = init(train="all.spacy", lang="xx")
    kinds = ["tagger", "morphologizer", "trainable_lemmatizer", "parser", "ner", "spancat", "textcat_multilabel"]
    assert result.config["nlp"]["pipeline"] == ["tok2vec", *kinds] and ", ".join(kinds) in result.said
    assert (result.run.task, result.run.max_minutes, result.run.save_every_minutes) == ("pipeline", 10, 1)
    assert (result.config["paths"]["train"], result.config["paths"]["dev"]) == (str(files / "all.spacy"), None)
    assert "teacher" not in result.text.replace(str(files), "") and 'spacy.load("out/pipeline")' in result.text
    assert "--teacher auto" in result.said and "lowered from 30 to 1" in result.said
    spancat = result.config["components"]["spancat"]
    assert (spancat["spans_key"], spancat["suggester"]["sizes"]) == ("my$key", [1, 2, 3, 4])
    nlp = spacy.util.load_model_from_config(load_config_from_str(result.text), auto_fill=True)
    assert nlp.get_pipe("tok2vec").listening_components == kinds


def test_a_table_gives_an_exclusive_classifier(init, files):
    result = init(train="table.csv", dev="other.csv")
    assert result.config["nlp"]["pipeline"] == ["tok2vec", "textcat"] and "Language: en" in result.said
    assert result.config["paths"]["dev"] == str(files / "other.csv") and "--teacher auto" in result.said


def test_a_spacy_teacher_gives_its_language_and_trainable_components(init, files):
    result = init(teacher="trained", train="table.csv")
    assert (result.config["nlp"]["lang"], result.config["nlp"]["pipeline"]) == ("xx", ["tok2vec", "tagger", "textcat"])
    assert (result.run.teacher.model, result.run.max_minutes) == (str(files / "trained"), 20)
    assert "entity_ruler" in result.said and "Teacher.v1" not in result.text
    assert init(teacher="trained", pipeline=["ner"], lang="xx").config["nlp"]["pipeline"] == ["tok2vec", "ner"]


@pytest.mark.parametrize(("n_classes", "length"), [(16, 2**18), (77, 2**15), (600, 2**13)])
def test_a_bag_of_words_is_shorter_with_many_classes(init, tmp_path, n_classes, length):
    rows = "".join(f"Text {i},c{i % n_classes}\n" for i in range(3 * n_classes))
    (path := tmp_path / "many.csv").write_text(f"text,label\n{rows}")
    assert init(train=str(path), lang="xx").config["components"]["textcat"]["model"]["linear_model"]["length"] == length


def test_a_bad_encoder_is_an_error(init, monkeypatch):
    def refuse(name):
        raise ConfigError(f"No {name}.")

    monkeypatch.setattr("nlp_pretrain.teachers.encoder.check_encoder", refuse)
    monkeypatch.setattr(teachers, "has_extra", lambda: True)
    for labels in ({}, {"train": "table.csv"}):
        with pytest.raises(ConfigError, match="No org/model"):
            init(teacher="org/model", lang="xx", **labels)
    monkeypatch.setattr(teachers, "has_extra", lambda: False)
    with pytest.raises(ConfigError, match="no/such/folder: it does not exist"):
        init(teacher="no/such/folder", lang="xx")
    assert "needs an extra" in init(teacher="org/model", train="table.csv", lang="xx").said


def test_a_trained_pipeline_is_sourced_whole(init):
    result = init(source="trained", dev="all.spacy")
    original = spacy.load("trained")
    nlp = init_nlp(load_config_from_str(result.text, overrides={"paths.train": "all.spacy"}))
    assert (nlp.component_names, nlp.disabled) == (original.component_names, ["senter"])
    assert nlp("Ada of NewYork left").to_json() == original("Ada of NewYork left").to_json()
    assert (result.run.task, result.config["pretraining"]["component"]) == ("pipeline", "tok2vec")


def test_a_trained_pipeline_gains_only_the_components_that_are_clearly_wanted(init):
    result = init(source="trained", train="all.spacy")
    assert result.config["nlp"]["pipeline"][4:] == ["ner", "spancat", "textcat_multilabel"]
    assert "Added a new ner" in result.said and "No component learns the labels' parts of speech" in result.said
    assert "Listener" not in result.text
    named = init(source="trained", train="all.spacy", pipeline=["tagger", "parser"])
    assert named.config["nlp"]["pipeline"][4:] == ["parser"]


def test_a_config_keeps_its_corpora_and_its_parser_is_fitted(init, files):
    corpora = '[corpora]\n[corpora.train]\n@readers = "spacy.Corpus.v1"\npath = "old.spacy"\nlimit = 7\n'
    (files / "own.cfg").write_text(f'[paths]\ndev = "later.spacy"\n{PARSER}{corpora}')
    result = init(source="own.cfg", train="all.spacy")
    train, dev = (result.config["corpora"][name] for name in ("train", "dev"))
    assert (train["path"], train["limit"], dev["path"]) == (str(files / "all.spacy"), 7, str(files / "later.spacy"))
    assert result.config["components"]["parser"]["min_action_freq"] == 1 and "does not exist" in result.said


def test_a_bag_of_words_config_works_with_labels(init):
    pretraining = init(source="bow.cfg", train="table.csv").config["pretraining"]
    assert (pretraining["component"], pretraining["layer"]) == ("cats", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "bow.cfg"}, "Add --train LABELS"),
        ({"source": "transformer.cfg", "train": "table.csv"}, "(?s)--teacher.*spacy train"),
        ({"source": "parser.cfg", "train": "table.csv"}, "parser has no dependencies to learn from"),
        ({"source": "trained", "lang": "de"}, "languages differ"),
        ({"source": "trained", "teacher": "org/model"}, "needs labels"),
        ({"source": "."}, "no trained spaCy pipeline"),
        ({"source": "zz_core_web_sm"}, "python -m spacy download zz_core_web_sm"),
        ({"teacher": "zz_core_web_trf"}, "python -m spacy download zz_core_web_trf"),
        ({"teacher": " "}, "--teacher needs"),
        ({"train": "table.csv", "pipeline": ["ner"], "lang": "xx"}, "ner has no entities .* labels have categories"),
        ({"train": "table.csv", "dev": "./table.csv"}, "same as --train"),
        ({"train": "table.csv", "dev": "tab*.csv", "lang": "xx"}, "Every text of --dev"),
        ({"train": "${paths.dev}.csv"}, "starts a variable"),
        ({"dev": "table.csv"}, "Add --train"),
    ],
)
def test_what_cannot_work_gets_a_next_step(init, options, message):
    with pytest.raises((ConfigError, InputError), match=message):
        init(**options)


def test_the_command_takes_the_settings_that_its_errors_name(tmp_path, monkeypatch):
    # The command's handlers would end the test process.
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)
    (labels := tmp_path / "a.csv").write_bytes(TABLE.replace("text", "avis").replace("good", "très").encode("cp1252"))
    words = ["--train", str(labels), "-l", "xx", "--run.encoding", "cp1252", "--run.text_field", "avis"]
    piped = CliRunner().invoke(app, ["init", "-", *words])
    assert load_config_from_str(piped.stdout)["run"]["text_field"] == "avis" and "Components: textcat" in piped.stderr
    written = CliRunner().invoke(app, ["init", str(tmp_path / "new.cfg"), *words])
    assert written.stdout.splitlines()[-1].startswith("Next: nlp-pretrain")


def test_auto_names_an_encoder_for_the_language_and_its_vectors_are_the_default(init, monkeypatch):
    monkeypatch.setattr(teachers, "has_extra", lambda: False)
    monkeypatch.setattr("nlp_pretrain.recipes.auto_teacher.has_extra", lambda: False)
    result = init(teacher="auto", train="table.csv", lang="de")
    assert result.run.teacher.model.endswith("multilingual-MiniLM-L12-v2") and result.run.vectors == "teacher"
    assert "include_static_vectors = true" in result.text and "TextCatReduce" in result.text
    plain = init(teacher="auto", train="table.csv", vectors="none")
    assert plain.run.teacher.model.endswith("all-MiniLM-L6-v2") and "include_static_vectors = false" in plain.text

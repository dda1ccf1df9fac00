"""`convert`: what is written is read back the same."""

import csv
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from spacy.tokens import Doc, DocBin, Span
from typer.testing import CliRunner

import nlp_pretrain
from nlp_pretrain import ConfigError, InputError
from nlp_pretrain.cli import app
from nlp_pretrain.config.schema import RunSettings
from nlp_pretrain.events import ignore
from nlp_pretrain.labels import read_labels
from nlp_pretrain.labels.output.files import Output, write_labels

WORDS = ["Ada", "=SUM(A1)", "'=x", "-1", "a,b", '"', "é🙂", "#", "_", "NA", "7", "[1]", "O", "text", "a;b", "\n", "  "]
NAMES = ["a", "b", "a;b", "C#", "=cmd", "NA", "1", "[x]", "é b"]
FULL = [".jsonl", ".json", ".csv", ".tsv", ".parquet", ".spacy"]


@st.composite
def corpora(draw, vocab, kinds, *, is_partial, words=WORDS):
    names = draw(st.lists(st.sampled_from(NAMES), min_size=2, max_size=4, unique=True))
    docs = []
    for number in range(draw(st.integers(1, 4))):
        tokens = [draw(st.sampled_from(words[:-2])), *draw(st.lists(st.sampled_from(words), max_size=5)), f"n{number}"]
        spaces = [not word.isspace() and draw(st.booleans()) for word in tokens[:-1]]
        trees = {}
        if "trees" in kinds:
            heads = [draw(st.integers(0, max(0, index - 1))) for index in range(len(tokens))]
            trees = {"heads": heads, "deps": ["ROOT", *["dep"] * len(heads[1:])], "tags": ["NN"] * len(heads)}
            trees |= {
                "pos": ["X"] * len(heads),
                "morphs": ["A=B", *[""] * len(heads[1:])],
                "lemmas": ["l"] * len(heads),
            }
        doc = Doc(
            vocab, words=tokens, spaces=[*spaces, False] if is_partial else [*(True for _ in spaces), False], **trees
        )
        if "entities" in kinds:
            marks = [
                None if token.is_space else draw(st.sampled_from([None, *names, *["?"] * is_partial])) for token in doc
            ]
            spans = [Span(doc, index, index + 1, mark) for index, mark in enumerate(marks) if mark]
            spans[-1:] = [*(each for each in spans[-1:] if each.end < len(doc)), Span(doc, len(doc) - 1, len(doc), "N")]
            doc.set_ents([s for s in spans if s.label_ != "?"], missing=[s for s in spans if s.label_ == "?"])
        if "categories" in kinds:
            known = names[: draw(st.integers(1, len(names)))] if is_partial else names
            doc.cats = {name: float(draw(st.booleans())) for name in known}
        docs.append(doc)
    return docs


def annotations(doc):
    tokens = [(t.text, t.whitespace_, t.ent_iob_, t.ent_type_, t.tag_, t.pos_, t.lemma_, t.dep_, t.head.i) for t in doc]
    return tokens, [str(token.morph) for token in doc], doc.cats


def round_trip(docs, nlp, path, tool=None):
    write_labels(Output(path, tool), docs, nlp, ignore)
    return read_labels(str(path), None, nlp, RunSettings(), ignore).train


@pytest.mark.parametrize("suffix", FULL)
@settings(max_examples=40)
@given(data=st.data())
def test_a_full_form_holds_everything(nlp, tmp_path_factory, suffix, data):
    kinds = data.draw(st.sets(st.sampled_from(["entities", "categories", "trees"]), min_size=1))
    docs = data.draw(corpora(nlp.vocab, kinds, is_partial=True))
    # What is read is the reference: reading may complete a text's categories.
    first = round_trip(docs, nlp, tmp_path_factory.getbasetemp() / "first.spacy")
    assert len(first) == len(docs)
    again = round_trip(first, nlp, tmp_path_factory.getbasetemp() / f"again{suffix}")
    assert list(map(annotations, again)) == list(map(annotations, first))


@settings(max_examples=40)
@given(data=st.data())
def test_conllu_holds_trees_and_entities(nlp, tmp_path_factory, data):
    docs = data.draw(corpora(nlp.vocab, ["entities", "trees"], is_partial=True, words=[*WORDS[:-2], "x", "y"]))
    again = round_trip(docs, nlp, tmp_path_factory.getbasetemp() / "a.conllu")
    assert list(map(annotations, again)) == list(map(annotations, docs))


@pytest.mark.parametrize(("tool", "name"), [("label-studio", "a.json"), ("doccano", "a.jsonl")])
@settings(max_examples=30)
@given(data=st.data())
def test_a_tools_form_holds_spans_and_chosen_categories(nlp, tmp_path_factory, tool, name, data):
    kinds = data.draw(st.sampled_from([["entities"], ["entities", "categories"]]))
    docs = data.draw(corpora(nlp.vocab, kinds, is_partial=False, words=["Ada", "é", "🙂", "7", "x", "y"]))
    again = round_trip(docs, nlp, tmp_path_factory.getbasetemp() / name, tool)

    def shown(doc):
        return doc.text, [(e.start_char, e.end_char, e.label_) for e in doc.ents], {k for k, v in doc.cats.items() if v}

    assert list(map(shown, again)) == list(map(shown, docs))


def test_doccano_gets_utf16_offsets_and_its_export_is_read_by_them(nlp, tmp_path):
    """Counted in characters, they would fit another word."""
    doc = nlp("🙂🙂 a b c")
    doc.ents = [doc.char_span(3, 4, "X")]
    round_trip([doc], nlp, path := tmp_path / "a.jsonl", "doccano")
    record = json.loads(path.read_bytes())
    assert record["label"] == [[5, 6, "X"]]
    path.write_text(json.dumps({"id": 1, **record, "Comments": []}))
    nlp_pretrain.convert(path, tmp_path / "b.jsonl")
    assert json.loads((tmp_path / "b.jsonl").read_bytes())["spans"] == [{"start": 3, "end": 4, "label": "X"}]


def test_a_formula_stays_text(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "=1+1", "label": "@a"}\n{"text": "plain", "label": "b"}\n')
    nlp_pretrain.convert(tmp_path / "a.jsonl", tmp_path / "a.csv")
    rows = list(csv.reader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))
    assert rows == [["text", "label"], ["'=1+1", "'@a"], ["plain", "b"]]


def test_the_command_shows_what_it_read_and_names_what_is_lost(nlp, tmp_path):
    docs = [nlp(f"Ada left {number}") for number in range(4)]
    for number, doc in enumerate(docs):
        doc.ents, doc.cats = [doc.char_span(0, 3, "PER")], {"odd": float(number % 2), "even": float(1 - number % 2)}
    DocBin(docs=docs).to_disk(source := tmp_path / "a.spacy")
    result = CliRunner().invoke(app, ["convert", str(source), str(tmp_path / "a.conllu")])
    assert result.exit_code == 0, result.output
    for part in ("Form: spaCy's Docs", "4  PER", "2  odd", "3. Ada left 2", "'Ada' PER", "so lacks: categories"):
        assert part in result.output
    with pytest.raises(InputError, match="--overwrite"):
        nlp_pretrain.convert(source, tmp_path / "a.conllu")
    with pytest.raises(ConfigError, match=r"must end in \.json"):
        nlp_pretrain.convert(source, tmp_path / "b.csv", format="label-studio")
    assert nlp_pretrain.convert(source, tmp_path / "b.jsonl")["counts"]["entities"] == {"PER": 4}
    expected = {"text": "Ada left 0", "label": "even", "spans": [{"start": 0, "end": 3, "label": "PER"}]}
    assert json.loads((tmp_path / "b.jsonl").read_text().splitlines()[0]) == expected

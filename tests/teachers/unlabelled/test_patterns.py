"""A file of patterns or terms."""

import itertools
import json
import random

import pytest
import spacy

import nlp_pretrain
from nlp_pretrain import PretrainError


def found(records):
    return [
        [(record["text"][span["start"] : span["end"]], span["label"]) for span in record["spans"]] for record in records
    ]


@pytest.mark.parametrize(
    ("name", "content", "labels"),
    [
        ("terms.txt", "\ufeffflu\r\n\r\n bird  flu \r\nALL\r\n", "ILL"),
        ("terms.tsv", "flu\tILL\nbird flu\tILL\nALL\tILL\nbird\tPET\n", "ILL"),
        ("terms.csv", "Label;Term\nILL;flu\nILL;bird flu\nILL;ALL\n", None),
        ("terms.csv", "term\nflu\nbird flu\nALL\n", "ILL"),
        ("terms.json", '["flu", "bird flu", "ALL"]', "ILL"),
        (
            "patterns.jsonl",
            '{"label": "ILL", "pattern": [{"LOWER": "bird", "OP": "?"}, {"lower": "flu"}]}\n'
            '{"label": "ILL", "pattern": "ALL"}',
            None,
        ),
    ],
)
def test_each_form_finds_the_same(apply, tmp_path, name, content, labels):
    (tmp_path / name).write_text(content, encoding="utf-8")
    records = apply(tmp_path / name, ["Bird flu is not all, nor is ALL.", "A term for a bird."], labels=labels)
    assert found(records) == [[("Bird flu", "ILL"), ("ALL", "ILL")], []] and records[0]["spans"][0]["score"] is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("flu\n", "line 1: the term 'flu' has no label"),
        ("\n", "has no pattern or term"),
        ('{"text": "a", "label": "b"}\n', "goes to --train"),
        ('{"label": "A", "pattern": "a"}\n{"label": "A", "pattern": [{"LOWR": "a"}]}\n', "line 2"),
        ('{"label": "A", "pattern": [{"POS": "NOUN"}]}\n', "matches by POS"),
    ],
)
def test_a_bad_file_is_named(apply, tmp_path, content, message):
    (tmp_path / "patterns.txt").write_text(content)
    with pytest.raises(PretrainError, match=message):
        apply(tmp_path / "patterns.txt", ["a"])


def test_the_student_finds_names_that_the_list_lacks(distil, tmp_path):
    choose = random.Random(0).choice
    stems = ["".join(each) for each in itertools.product("bdgklmnprs", "aeiou", "lnr")]
    names, things = [f"{stem}itis" for stem in stems[::2]], [f"{stem}{choose(['er', 'on', 'et'])}" for stem in stems]
    forms = ["She suffers from {0} and sold a {1} .", "A {1} was found near a case of {0} .", "The {1} is blue ."]
    (tmp_path / "terms.txt").write_text("\n".join(names[:30]))
    texts = [choose(forms).format(choose(names), choose(things)) for _ in range(900)]
    distil(texts, {"run.max_words": 20_000}, teacher=tmp_path / "terms.txt", labels="ILL")
    nlp = spacy.load(tmp_path / "out" / "pipeline")
    docs = nlp.pipe(map(forms[0].format, names[30:], things))
    assert sum([span.text for span in doc.ents] == [name] for doc, name in zip(docs, names[30:], strict=True)) > 40
    assert (
        json.loads((tmp_path / "out/pipeline/meta.json").read_text())["nlp_pretrain"]["teacher"]["name"] == "terms.txt"
    )
    assert str(tmp_path) not in (tmp_path / "out/pipeline/config.cfg").read_text()
    with pytest.raises(PretrainError, match="matches any of"):
        distil(["Nothing is here ."], teacher=tmp_path / "terms.txt", labels="ILL")
    with pytest.raises(PretrainError, match="has none"):
        nlp_pretrain.init(tmp_path / "other.cfg", teacher=tmp_path / "terms.txt", labels="ILL", vectors="teacher")

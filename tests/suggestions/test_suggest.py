"""`suggest`, and the second run that follows it."""

import csv
import json
import random

import numpy as np
import pytest
import spacy
import srsly
from spacy.tokens import Doc, Span

import nlp_pretrain
from nlp_pretrain import ConfigError, InputError
from nlp_pretrain.annotation import kind_named
from nlp_pretrain.data.readers.records import Source
from nlp_pretrain.events import ignore
from nlp_pretrain.labels.holdout import text_key
from nlp_pretrain.scoring.categories import Classifier
from nlp_pretrain.suggestions import categories, pool, tokens
from nlp_pretrain.teachers.lexical import ridge

from ..tasks.pipeline import toy

ODD = ["=Zed zaps the quux.", "Zed zaps the quux!"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Its third label has the wrong category, and its sixth has lost its entity."""
    docs = list({doc.text: doc for doc in toy.sentences(100)}.values())
    records = [
        {
            "text": doc.text,
            "label": max(doc.cats, key=doc.cats.get),
            "spans": [{"start": 0, "end": len(doc[0]), "label": doc.ents[0].label_}],
        }
        for doc in docs
    ]
    records[2]["label"] = {"good": "bad", "bad": "good"}[records[2]["label"]]
    records[5]["spans"] = []
    project = toy.PipelineProject(tmp_path_factory.mktemp("suggest"), toy.config(["ner", "textcat"]))
    project.records, project.labels = records, str(project.folder / "train.jsonl")
    srsly.write_jsonl(project.labels, records)
    texts = [*(doc.text for doc in toy.sentences(300, seed=3)), *ODD]
    srsly.write_jsonl(project.corpus, ({"id": n, "text": text, "label": None} for n, text in enumerate(texts)))
    project.summary = project.run({"run.max_words": 2000, "run.student.self_training": False})
    return project


@pytest.fixture(autouse=True)
def short_fits(monkeypatch):
    monkeypatch.setattr("nlp_pretrain.tasks.pipeline.quick_fit._MIN_WORDS", 0)
    monkeypatch.setattr("nlp_pretrain.tasks.pipeline.quick_fit._EPOCHS", 6)


def test_corrected_suggestions_go_to_train_beside_the_old_labels(project, tmp_path):
    assert project.summary["next_step"]["kind"] == "teacher"
    path = tmp_path / "next.csv"
    assert nlp_pretrain.suggest(project.out, path, n=8)["texts"] == 8
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["id", "text", "spans", "label", "score"]
    texts = [row["text"].removeprefix("'") for row in rows]
    assert len(set(texts)) == 8 and not set(texts) & {record["text"] for record in project.records}
    assert set(texts) & set(ODD) and not any(row["text"].startswith("=") for row in rows)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([list(rows[0]), *((row | {"label": "odd"}).values() for row in rows)])
    config = nlp_pretrain.init(tmp_path / "second.cfg", train=[project.labels, path])
    assert config["paths"]["train"] == [project.labels, str(path)]
    settings = {"run.max_words": 200, "run.engine": "generic", "run.cache_dir": project.cache, "run.threads": 1}
    summary = nlp_pretrain.pretrain(config, tmp_path / "out", overrides=settings)
    assert summary["pipeline"]["model_labelled_words"] == 0 and summary["next_step"]["kind"] == "text"
    assert "odd" in spacy.load(tmp_path / "out/pipeline").pipe_labels["textcat"]
    assert str(tmp_path) not in (tmp_path / "out/pipeline/config.cfg").read_text()


def test_a_tool_gets_them_as_predictions_with_no_mark(project, tmp_path):
    (texts := tmp_path / "new.txt").write_text("Ada likes the zebras.\n\n" + project.records[0]["text"])
    nlp_pretrain.suggest(project.out, path := tmp_path / "next.json", texts=texts, format="label-studio")
    (task,) = json.loads(path.read_bytes())
    assert task["data"] == {"text": "Ada likes the zebras."} and "annotations" not in task
    assert [result["type"] for result in task["predictions"][0]["result"]] == ["labels", "choices"]
    texts.write_text(project.records[0]["text"])
    with pytest.raises(InputError, match="no text without a label"):
        nlp_pretrain.suggest(project.out, path, texts=texts, overwrite=True)
    assert json.loads(path.read_bytes()) == [task]


def test_wrong_labels_come_first_with_their_place_and_are_read_back_as_they_were(project, tmp_path):
    nlp_pretrain.suggest(project.out, path := tmp_path / "wrong.jsonl", mistakes=True, n=2)
    category, entity = sorted(srsly.read_jsonl(path), key=lambda record: record["line"])
    assert [(each["file"], each["line"]) for each in (category, entity)] == [(project.labels, 3), (project.labels, 6)]
    assert category["label"] == project.records[2]["label"] != category["predicted_label"]
    assert entity["spans"] == [] and entity["predicted_spans"][0]["start"] == 0
    assert sum(nlp_pretrain.convert(path)["counts"]["entities"].values()) == 1
    with pytest.raises(ConfigError, match="two answers"):
        nlp_pretrain.suggest(project.out, tmp_path / "wrong.spacy", mistakes=True)


def test_each_text_is_predicted_as_if_it_were_left_out():
    rows, targets = np.random.default_rng(0).normal(size=(2, 12, 3))
    kernel = ridge.similarities(*[rows / np.linalg.norm(rows, axis=1, keepdims=True)] * 2)
    expected = kernel[0, 1:] @ np.linalg.solve(kernel[1:, 1:] + 0.45 * np.eye(11), targets[1:])
    np.testing.assert_allclose(ridge.Ridge(kernel, targets).left_out[0], expected)


@pytest.mark.parametrize("is_exclusive", [True, False])
def test_unsure_texts_are_chosen_and_near_copies_only_once(is_exclusive):
    nlp = spacy.blank("en")
    texts = [f"{topic} {n}" for topic in ("red apples fall", "blue whales dive", "sure thing") for n in range(4)]
    docs = list(nlp.pipe(texts))
    for index, doc in enumerate(docs):
        doc.cats = {"a": (score := 0.5 + index / 100 if index < 8 else 0.99), "b": 1 - score}
    classifier = Classifier(
        labels=frozenset("ab"), foreign=frozenset(), is_exclusive=is_exclusive, threshold=0.5, positive_label=None
    )
    assert [index // 4 for index in categories.worth_labelling(docs, [classifier], 2)] == [0, 1]
    assert sorted(categories.worth_labelling(docs, [classifier], 99)) == list(range(12))


def test_disputed_words_are_covered_once():
    vocab = spacy.blank("en").vocab
    versions = [[Doc(vocab, [word, "x"]) for word in ("calm", "odd", "odd", "rare")] for _ in range(2)]
    for doc in versions[1][1:]:
        doc.ents = [Span(doc, 0, 1, "A")]
    assert tokens.worth_labelling(versions, [], [kind_named("ner")], 2) == [1, 3]


def test_a_text_that_a_person_and_a_model_have_labelled_is_not_offered(tmp_path):
    both = {"text": "a", "label": "x", "predicted_label": "y", "score": 0.9, "model_labelled": True}
    srsly.write_jsonl(path := tmp_path / "raw.jsonl", [both, both | {"text": "b", "label": ""}])
    assert [row.fields for row in pool.sample_rows([Source("raw", path)], set(), {"label"}, 3000, ignore)] == [
        {"text": "b"}
    ]


def test_the_sample_is_bounded_and_the_same_in_any_order(tmp_path):
    records = [{"text": f"text {n}", "label": "a" if n % 5 == 0 else ""} for n in range(500)]
    samples = []
    for seed in range(2):
        random.Random(seed).shuffle(records)
        srsly.write_jsonl(path := tmp_path / "raw.jsonl", records * 2)
        rows = pool.sample_rows([Source("raw", path)], {text_key("text 1")}, {"label"}, 3000, ignore)
        samples.append([row.fields for row in rows])
    assert samples[0] == samples[1] and 25 < len(samples[0]) < 30
    assert all(list(each) == ["text"] and int(each["text"][5:]) % 5 for each in samples[0])

"""`--train`, repeated."""

import spacy
import srsly
from spacy.tokens import DocBin

from nlp_pretrain.config.overrides import parse_overrides
from nlp_pretrain.config.schema import RunSettings
from nlp_pretrain.events import ignore
from nlp_pretrain.labels import read_labels
from nlp_pretrain.labels.forms.model_labels import is_model_labelled

from ..tasks.pipeline import toy


def read(folder, *files):
    paths = []
    for number, content in enumerate(files):
        if isinstance(content, DocBin):
            content.to_disk(path := folder / f"{number}.spacy")
        else:
            srsly.write_jsonl(path := folder / f"{number}.jsonl", content)
        paths.append(str(path))
    return read_labels(paths, None, spacy.blank("en"), RunSettings.model_validate({}), ignore)


def answers(found):
    return [(doc.text, max(doc.cats, key=doc.cats.get)) for doc in found.train]


def test_the_later_answer_stands_unless_it_is_a_models_or_blank(tmp_path):
    first = [{"text": text, "label": "x"} for text in ("a b", "c", "d", "e")]
    second = [
        {"text": "a  b", "label": "y"},
        {"text": "c", "label": "y", "score": 0.9, "model_labelled": True},
        {"text": "d", "label": ""},
        {"text": "f", "label": "y"},
    ]
    found = read(tmp_path, first, second)
    assert answers(found) == [("c", "x"), ("d", "x"), ("e", "x"), ("a  b", "y"), ("f", "y")]
    assert [(place.file[-7:], place.number) for place in found.places[2:4]] == [("0.jsonl", 4), ("1.jsonl", 1)]
    assert ("a b", "x") in answers(read(tmp_path, second, first))


def test_a_models_answer_yields_to_a_development_label(tmp_path):
    by_model = [{"text": text, "label": text, "score": 0.9, "model_labelled": True} for text in "abc"]
    srsly.write_jsonl(train := tmp_path / "answers.jsonl", by_model)
    srsly.write_jsonl(dev := tmp_path / "checked.jsonl", [{"text": "c", "label": "a"}])
    found = read_labels(str(train), str(dev), spacy.blank("en"), RunSettings.model_validate({}), ignore)
    assert answers(found) == [("a", "a"), ("b", "b")] and [doc.text for doc in found.dev] == ["c"]


def test_a_persons_own_column_stays_theirs_beside_a_models_answer(tmp_path):
    rows = [{"text": text, "mood": text, "label": "x", "score": 0.9, "model_labelled": True} for text in "ab"]
    srsly.write_jsonl(path := tmp_path / "answers.jsonl", rows)
    for field, expected in (("mood", [("a", "a"), ("b", "b")]), ("label", [("a", "x"), ("b", "x")])):
        found = read_labels(str(path), None, spacy.blank("en"), RunSettings(label_field=field), ignore)
        assert answers(found) == expected
        assert [is_model_labelled(doc) for doc in found.train] == [field == "label"] * 2


def test_what_the_later_file_is_silent_on_is_kept(tmp_path):
    (doc,) = toy.sentences(1)
    del doc.spans["sc"]
    old, new = read(tmp_path, DocBin(docs=[doc]), [{"text": doc.text, "spans": []}]).train
    assert old.has_annotation("DEP") and old.cats == doc.cats and not old.has_annotation("ENT_IOB")
    assert new.has_annotation("ENT_IOB") and not new.ents
    retagged = spacy.tokens.Doc(doc.vocab, [t.text for t in doc], tags=["X"] * 5, heads=[0] * 5, deps=["dep"] * 5)
    old, new = read(tmp_path, DocBin(docs=[doc]), DocBin(docs=[retagged])).train
    assert old.ents and old.has_annotation("LEMMA") and not (old.has_annotation("TAG") or old.has_annotation("DEP"))


def test_the_override_may_be_repeated():
    assert parse_overrides(["--paths.train", "a", "--paths.train=b"]) == {"paths.train": ["a", "b"]}

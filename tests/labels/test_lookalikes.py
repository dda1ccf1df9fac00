"""Files that could be misread with no error."""

import json

import pytest

from nlp_pretrain import InputError

from .test_names import workbook
from .test_tools import table

TEXTS = [f"Ada left Rome {number}" for number in range(6)]
CLASSES = ["a", "b"] * 3
CHOSEN = [[name] for name in CLASSES]
ADA = [{"start": 0, "end": 3, "text": "Ada", "labels": ["PER"]}]
OWN = {"annotator": 1, "annotation_id": 1}


def rows(**columns):
    """A list has a value for each row, and a tuple is the list in every row."""
    cells = {key: each if isinstance(each, list) else [each] * 6 for key, each in columns.items()}
    return [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]


def test_a_tag_keeps_the_spaces_in_its_name(read):
    lines = "-DOCSTART- -X- O\nMay -X- _ B-Start Date\n1 -X- _ I-Start Date\nat -X- _ O\n9 -X- _ B-Start Time\n"
    assert read(lines, "a.conll").ents == [("May 1", "Start Date"), ("9", "Start Time")]


def test_lemmas_and_offsets_are_no_parts_of_speech(read):
    (doc,) = read("Ada\t0\tada\tNNP\tB-PER\nleft\t4\tleave\tVBD\tO\n", "a.tsv").docs
    assert [token.tag_ for token in doc] == ["NNP", "VBD"]


def test_chinese_gets_no_spaces(read):
    assert read("张 B-PER\n  M-PER\n三 E-PER\n在 O\n", "a.bmes").ents == [("张三", "PER")]
    assert read([{"tokens": list("张三丰在"), "spans": [[0, 3, "PER"]]}]).ents == [("张三丰", "PER")]
    treebank = "1 我们 _ PRON _ _ 2 nsubj _ _\n2 喜欢 _ VERB _ _ 0 root _ _\n".replace(" ", "\t")
    assert read(treebank, "a.conllu").texts == ["我们喜欢"]


def test_label_studios_answers_are_told_from_its_tasks_data(read):
    found = read(json.dumps(rows(text=TEXTS, label="old", id=1, ner=tuple(ADA), mood=CLASSES, **OWN)), "a.json")
    assert (found.chosen, found.ents) == (CHOSEN, [("Ada", "PER")] * 6)
    assert read(json.dumps(rows(review=TEXTS, id=1, mood=CLASSES, **OWN)), "a.json").texts == TEXTS
    with pytest.raises(InputError, match="each of 'label', 'mood'"):
        read(table(rows(**OWN, id=1, label="old", mood=CLASSES, text=TEXTS)), "a.csv")
    with pytest.raises(InputError, match="links to files"):
        read(json.dumps(rows(text="/data/upload/1/a.txt", id=1, mood=CLASSES, **OWN)), "a.json")
    old = [{"text": "Ada left", "id": 1, "ner": ADA}, {"text": "Nobody came", "id": 2}]
    assert read(json.dumps(old), "a.json").iob == ["B O", "O O"]


def test_the_users_of_an_unpacked_doccano_archive_vote(read):
    lines = {name: json.dumps({"id": 1, "text": "Hi", "label": [name[0]], "Comments": []}) for name in ("a", "aa", "b")}
    assert read({f"{name}.jsonl": line for name, line in lines.items()}, "export").chosen == [["a"]]


def test_other_tasks_are_refused(read):
    with pytest.raises(InputError, match="pos_manual"):
        read(rows(text=TEXTS, spans=([0, 3, "NOUN"],), _view_id="pos_manual", answer="accept"))
    with pytest.raises(InputError, match="free text"):
        read([{"id": n, "text": f"Text {n}", "label": [f"Its translation is number {n}"]} for n in range(30)])
    with pytest.raises(InputError, match="'stars' may hold"):
        read(rows(text=TEXTS, stars=[1, 5] * 3, verified=1, helpful=0))


def test_a_review_of_one_span_leaves_the_rest_unannotated(read):
    found = read(rows(text=TEXTS, spans=([0, 3, "PER"],), _view_id="review", view_id="ner", answer="accept"))
    assert found.iob[0] == "B ? ? ?"


def test_a_tables_other_columns_are_no_labels(read):
    content = table(rows(text=TEXTS, label=CLASSES, tokens="['ada']", options="x or y", entities="['Ada']"))
    with pytest.raises(InputError, match="label_field label"):
        read(content, "a.csv")
    assert read(content, "a.csv", label_field="label").cats[0] == {"a": 1, "b": 0}


def test_cells(read):
    assert read(rows(text=TEXTS, label=["+", "-"] * 3)).chosen == [["+"], ["-"]] * 3
    assert read(rows(text=TEXTS, label=CLASSES, split=[*["train"] * 4, "test", "other"])).texts == TEXTS[:4]
    assert read(rows(text=TEXTS, labels="B-PER,O,B-LOC,O")).iob[0] == "B O B O"
    assert read("text\tlabel\nHi\te-mail\nBuy\te-commerce\n", "a.tsv").chosen == [["e-mail"], ["e-commerce"]]


def test_lists_of_names_are_passed_over(read):
    book = workbook(Data="text\tlabel\nHi\ta", Lists="label\na\nb")
    found = read({"a.xlsx": book, "labels.txt": "a\nb\n"}, "folder")
    assert found.texts == ["Hi"]
    assert "[Lists]" in found.said
    assert "labels.txt" in found.said

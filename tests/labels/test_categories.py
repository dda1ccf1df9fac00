"""Categories, from tables and JSON."""

import gzip
import json

import pytest

from nlp_pretrain import InputError
from nlp_pretrain.annotation import kind_named

ROWS = [("Très bon", "pos"), ("Bad", "neg"), ("Good", "pos"), ("Poor", "neg")]
POS, NEG = {"neg": 0.0, "pos": 1.0}, {"neg": 1.0, "pos": 0.0}
TABLE = "text,label\n" + "".join(f"{text},{label}\n" for text, label in ROWS)
OPTIONS = [{"id": "pos", "text": "Positive"}, {"id": "neg"}]
FORMS = {
    "plain.csv": TABLE,
    "excel.csv": "\ufeffReviews;\r\n;\r\n" + TABLE.replace(",", ";").replace("text;label", "Text; LABEL ") + ";\r\n",
    "unicode.txt": TABLE.replace(",", "\t").encode("utf-16"),
    "padded.csv": TABLE.replace(",", " , ").replace("\n", " \n"),
    "packed.csv.gz": gzip.compress(TABLE.encode()),
    "label.jsonl": [{"Text": text, "Label": label} for text, label in ROWS],
    "array.json": json.dumps([{"text": text, "label": label} for text, label in ROWS], indent=2),
    "cats.jsonl": [{"text": text, "cats": {"pos": label == "pos", "neg": int(label == "neg")}} for text, label in ROWS],
    "choice.jsonl": [{"text": text, "options": OPTIONS, "accept": [label], "answer": "accept"} for text, label in ROWS],
    "binary.jsonl": [{"text": text, "label": label, "answer": "accept"} for text, label in ROWS],
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_docs(read, name):
    result = read(FORMS[name], name)
    assert [doc.text for doc in result.docs] == [text for text, _ in ROWS]
    assert (result.cats, result.said) == ([POS, NEG, POS, NEG], "")
    assert not any(doc.has_annotation("ENT_IOB") for doc in result.docs)


def test_a_labels_number_or_accent_may_be_written_either_way(read):
    result = read("text,label\na,1\nb,1.0\nc,caf\u00e9\nd,cafe\u0301\n", "a.csv")
    assert (list(result.cats[0]), result.said) == (["1", "caf\u00e9"], "")


def test_parquet(read, tmp_path):
    parquet, arrow = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("pyarrow")
    parquet.write_table(arrow.table({"text": ["a", "b"], "id": [7, 8], "Label": [0, 1]}), tmp_path / "a.parquet")
    assert read(None, "a.parquet").cats == [{"0": 1.0, "1": 0.0}, {"0": 0.0, "1": 1.0}]


def test_the_runs_encoding_and_text_field_are_honoured(read):
    content = TABLE.replace("text", "review").encode("cp1252")
    with pytest.raises(InputError, match=r"--run\.encoding"):
        read(content, "a.csv", text_field="review")
    with pytest.raises(InputError, match=r"--run\.text_field"):
        read(content, "a.csv", encoding="cp1252")
    assert read(content, "a.csv", encoding="cp1252", text_field="review").docs[0].text == "Très bon"
    # The setting may be for the raw text alone.
    assert len(read(TABLE, "a.csv", text_field="body").docs) == 4


def test_a_rejection_is_a_negative_for_that_label_only(read):
    answers = [("a", "X", "accept"), ("b", "X", "reject"), ("b", "Y", "accept"), ("c", "Y", "reject")]
    answers += [("d", "X", "ignore"), ("e", "X", "accept"), ("e", "X", "reject")]
    content = [{"text": text, "label": label, "answer": answer} for text, label, answer in answers]
    content.append({"text": "f", "accept": ["X"], "answer": "reject"})
    result = read(content)
    assert result.cats == [{"X": 1.0}, {"X": 0.0, "Y": 1.0}, {"Y": 0.0}]
    for part in (
        "1 answer skipped or discarded",
        "line 5",
        "both accepted and rejected",
        'marked "reject"',
        "2 texts occur",
    ):
        assert part in result.said
    exclusive = read(content, kinds=[kind_named("textcat")])
    assert exclusive.cats == [{"X": 1.0, "Y": 0.0}, {"X": 0.0, "Y": 1.0}]
    assert "1 text with no positive category" in exclusive.said


def test_rows_of_one_text_are_several_categories_unless_they_are_rare(read):
    assert read(TABLE + "Bad,pos\n", "a.csv").cats[1] == {"neg": 1.0, "pos": 1.0}
    result = read(TABLE + "Bad,pos\n" + "".join(f"more {n},neg\n" for n in range(10)), "a.csv")
    assert len(result.docs) == 13 and "1 text with several categories" in result.said


@pytest.mark.parametrize(
    ("row", "message", "is_error"),
    [
        ("Fine,POS", "1 label differing from another only by letter case", True),
        ("Fine,", "1 text with no label", True),
        (",pos", "1 record with an empty text", True),
        ("Fine, really,pos", "1 row with columns out of place", True),
        ("Fine,neutral", "1 label seen only once", False),
        ("Fine,#N/A", "1 text with no label", True),
        ("Fine,pos|odd", "1 label like several joined", False),
    ],
)
def test_a_doubtful_row_is_counted_and_named(read, row, message, is_error):
    said = read(TABLE + row, "a.csv").said
    assert message in said and "a.csv, line 6" in said
    if is_error:
        with pytest.raises(InputError, match="line 6"):
            read(None, "a.csv", strict=True)
    else:
        assert len(read(None, "a.csv", strict=True).docs) == 5


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "holds no labelled example"),
        ("a.spacy", "", "holds no labelled example"),
        ("a.csv", "text,sentiment\na,b\n", "no key or column named 'label'. It has 'text', 'sentiment'"),
        ("a.txt", "Just some prose.\nAnd more of it.\n", "is in no form of labels"),
        ("a.jsonl", [{"text": "a", "class": "b"}], "It has 'text', 'class'"),
        ("a.jsonl", [{"text": "a", "cats": {"b": "often"}}], "not 0 or 1"),
        ("nowhere.csv", None, "The label file .* does not exist"),
    ],
)
def test_a_file_with_no_labels_is_refused(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


def test_a_folder_is_read_in_order_and_its_empty_files_are_named(read, tmp_path):
    (tmp_path / "part-10.csv").write_text("text,label\nlast,pos\n")
    (tmp_path / "part-2.jsonl").write_text('{"text": "first", "label": "neg"}\n{"text"\n')
    (tmp_path / "empty.iob").touch()
    result = read(None, "")
    assert [doc.text for doc in result.docs] == ["first", "last"] and result.cats == [NEG, POS]
    assert "empty.iob" in result.said and "1 line of invalid JSON" in result.said

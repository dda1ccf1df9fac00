"""Labels' names, and data sets' splits."""

import io
import json

import pytest
from spacy.tokens import DocBin

from nlp_pretrain import ConfigError, InputError
from nlp_pretrain.annotation import kind_named
from nlp_pretrain.labels.holdout import held_out_texts
from nlp_pretrain.labels.listing import listed_labels


def table(*labels, prefix="t"):
    return "text\tlabel\n" + "".join(f"{prefix}{n}\t{label}\n" for n, label in enumerate(labels))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *((cell, ["C#", "b"]) for cell in ("b#C#", "C##b", "C#; b", "C#|b", "['C#', 'b']", "['C#' 'b']")),
        ("a, B", ["a", "b"]),
        ("a;", ["a"]),
        ("C#", ["C#"]),
        ("a#z", ["a#z"]),
        ("None", ["None"]),
    ],
)
def test_a_cell_is_split_only_where_its_parts_occur_alone(read, cell, expected):
    assert read(table("a", "b", "b", "C", "C#", cell), "a.tsv").chosen[-1] == expected


@pytest.mark.parametrize("cell", ["#N/A", "N/A", "NaN", "NULL", "NA", "#VALUE!", "-"])
def test_a_missing_value_is_no_category_unless_it_is_listed(read, cell):
    assert read(table("a", "b", cell), "a.tsv").chosen == [["a"], ["b"]]
    assert read(None, "a.tsv", labels=["a", "b", cell]).chosen[-1] == [cell]


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        ((0, 2), "ac"),
        ((1, 3), "ac"),
        ((5, 1, 3), "cab"),
        ((-1, 0, 1), "abc"),
        ((0, 1, 2, -1), "abc"),
        (("[0,1,0]",), "b"),
    ],
)
def test_numbers_take_the_listed_names(read, numbers, expected):
    assert read(table(*numbers), "a.tsv", labels="a,b,c").chosen == [[name] for name in expected]


def test_too_few_names_are_refused(read):
    with pytest.raises(InputError, match="from 0 to 7, and --labels has 3 names"):
        read(table(0, 7), "a.tsv", labels="a,b,c")


def test_numbers_take_their_names_from_the_schema(read, tmp_path):
    parquet, arrow = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("pyarrow")
    features = {"label": {"names": ["no", "yes"]}, "ner_tags": {"feature": {"names": ["O", "B-X"]}}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    for name, columns in (
        ("a", {"text": list("abc"), "label": [1, 0, -1]}),
        ("b", {"tokens": [["a", "b"]], "ner_tags": [[0, 1]]}),
    ):
        parquet.write_table(arrow.table(columns, metadata=metadata), tmp_path / f"{name}.parquet")
    assert read(None, "a.parquet").chosen == [["yes"], ["no"]] and read(None, "b.parquet").ents == [("b", "X")]


def test_a_list_of_names(tmp_path):
    (tmp_path / "names.txt").write_text("\ufeffbilling: about money\r\n\r\nDESC:def\r\nspam:junk mail\r\n")
    assert listed_labels(str(tmp_path / "names.txt")) == {
        "labels": ["billing", "DESC:def", "spam"],
        "label_descriptions": ["about money", "", "junk mail"],
    }
    assert listed_labels("a b, c") == {"labels": ["a b", "c"]}
    with pytest.raises(InputError, match="does not exist"):
        listed_labels("missing.txt")
    with pytest.raises(ConfigError, match="twice"):
        listed_labels("a,a")


def test_columns_are_named_or_numbered(read):
    content = "id,message,intent\n1,Hi,hello\n2,Bye,leave\n"
    with pytest.raises(InputError, match=r"'message', 'intent'.\n.*--run\.text_field.*--run\.label_field"):
        read(content, "a.csv")
    with pytest.raises(InputError, match="Did you mean intent"):
        read(content.replace("id", "label"), "b.csv", text_field="message", label_field="intnet")
    assert read(None, "a.csv", text_field="message", label_field="intent").chosen == [["hello"], ["leave"]]
    assert read("1,Hi\n2,Bye\n", "c.csv", text_field=2, label_field=1).texts == ["Hi", "Bye"]


def test_flags_beside_a_category_are_ambiguous(read):
    content = "text,intent,urgent,open\n" + "".join(f"t{n},{'ab'[n % 2]},{n % 2},1\n" for n in range(6))
    with pytest.raises(InputError, match="can be read in two ways"):
        read(content, "a.csv")
    assert read(None, "a.csv", labels="urgent,open").chosen[:2] == [["open"], ["open", "urgent"]]


def test_a_slip_in_a_categorys_column_is_named(read):
    content = "text,a,b,c\n" + "".join(f"t{n},{n % 2},0,１\n" for n in range(5))
    assert read(content, "a.csv").chosen[1] == ["a", "c"]
    with pytest.raises(InputError, match="line 7: 'l' under 'a' is neither yes nor no"):
        read(content + "t5,l,1,0\n", "a.csv")


@pytest.mark.parametrize(("label", "what"), [("0.{}1", "scores"), ("a remark on text {}", "free text")])
def test_what_are_no_categories_is_refused(read, label, what):
    with pytest.raises(InputError, match=f"look like {what}"):
        read(table(*map(label.format, range(40))), "a.tsv")


def test_all_files_get_one_spelling(read, nlp, tmp_path):
    doc = nlp("Ada pays")
    doc.cats, doc.ents = {"Billing": 1.0}, [doc.char_span(0, 3, "per")]
    DocBin(docs=[doc]).to_disk(tmp_path / "b.spacy")
    train = [
        {"text": text, "label": label, "spans": [[0, 2, "PER"]]} for text, label in (("Bo a", "billing"), ("Bo b", "x"))
    ]
    (dev,) = read(train, dev="b.spacy").dev
    assert (dev.cats, dev.ents[0].label_) == ({"billing": 1.0, "x": 0.0}, "PER")


def workbook(**sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for name, content in sheets.items():
        sheet = book.create_sheet(name)
        for line in ["Our labels", *content.splitlines()]:
            sheet.append(line.split("\t"))
    book.save(stream := io.BytesIO())
    return stream.getvalue()


TRAIN, DEV, TEST = (table("a", "b", prefix=prefix) for prefix in ("t", "d", "x"))
ROWS = [
    (f"{prefix}{n}", "ab"[n], split)
    for prefix, split in zip("tdx", ("train", "val", "test"), strict=True)
    for n in (0, 1)
]
SPLITS = {
    "files": lambda: {"my_train.tsv": TRAIN, "valid.tsv": DEV, "test.tsv": TEST, "all.tsv": TEST},
    "unnamed": lambda: {"labels.tsv": TRAIN, "dev-0.tsv": DEV, "test/a.tsv": TEST},
    "folders": lambda: {f"{split}/{label}/{text}.txt": text for text, label, split in ROWS},
    "sheets.xlsx": lambda: workbook(Training=TRAIN, Validation=DEV, Test=TEST),
    "column.csv": lambda: "text,label,split\n" + "".join(",".join(row) + "\n" for row in ROWS),
}


@pytest.mark.parametrize("name", SPLITS)
def test_the_test_split_is_never_trained_on(read, tmp_path, name):
    result = read(SPLITS[name](), name)
    assert (result.texts, [doc.text for doc in result.dev]) == (["t0", "t1"], ["d0", "d1"])
    assert "chooses by the validation split" in result.said and "Left out: " in result.said
    (tmp_path / "own.tsv").write_text(table("a", prefix="own"))
    assert [doc.text for doc in read(None, name, dev="own.tsv").dev] == ["own0"]


def test_a_split_that_is_given_alone_is_read(read):
    assert read(TEST, "test.tsv").texts == ["x0", "x1"]
    with pytest.raises(InputError, match="has no training split"):
        read({"dev.tsv": DEV, "test.tsv": TEST}, "folder")


def test_no_label_is_wholly_held_out(read):
    docs = read(table(*(f"rare{n // 2}" for n in range(20)), "once"), "a.tsv").docs
    held_out = held_out_texts(docs, [kind_named("textcat")], 15)
    assert len(held_out) == 10 and len({max(d.cats, key=d.cats.get) for d in docs if d.text not in held_out}) == 11

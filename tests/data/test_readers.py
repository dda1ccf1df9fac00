"""Files as people save them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import tempfile
import threading
import zipfile
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
import spacy
from hypothesis import given
from hypothesis import strategies as st
from spacy.tokens import DocBin

from nlp_pretrain import InputError
from nlp_pretrain.data.readers import json_stream, read_records, records
from nlp_pretrain.data.readers.records import BadLine, Source
from nlp_pretrain.data.readers.streams import zstd

from ..support import json_lines, make_texts

TEXTS = make_texts(30)


def read(name, content, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_records([Source(name, path, **options)]))


def table(rows, **options):
    csv.writer(buffer := io.StringIO(), **{"lineterminator": "\n", **options}).writerows(rows)
    return buffer.getvalue()


def numbered(texts):
    return [["id", "text"], *enumerate(texts)]


def docbin(texts):
    return DocBin(docs=spacy.blank("en").pipe(texts)).to_bytes()


def parquet(texts, column="text"):
    pyarrow.parquet.write_table(pyarrow.table({"id": range(len(texts)), column: texts}), buffer := io.BytesIO())
    return buffer.getvalue()


def conllu(texts):
    def rows(doc):
        for token in doc:
            misc = "_" if token.whitespace_ else "SpaceAfter=No"
            yield "\t".join([str(token.i + 1), token.text, *"_" * 7, misc]) + "\n"

    return "".join(f"# sent_id = 1\n{''.join(rows(doc))}\n" for doc in spacy.blank("en").pipe(texts))


MULTILINE_FORMS = {
    "a.jsonl": json_lines,
    "escaped.NDJSON": lambda texts: "".join(json.dumps({"id": [1, {}], " Text": text}) + "\n\n" for text in texts),
    "lines.json": json_lines,
    "strings.json": json.dumps,
    "array.jsonl": lambda texts: json.dumps([{"text": text} for text in texts]),
    "indented.json": lambda texts: json.dumps(
        [{"text": text, "n": [[]]} for text in texts], indent=2, ensure_ascii=False
    ),
    "from-jq.jsonl": lambda texts: "\n".join(json.dumps({"text": text}, indent=2) for text in texts),
    "a.csv": lambda texts: table(numbered(texts)),
    "quoted.csv": lambda texts: table(numbered(texts), quoting=csv.QUOTE_ALL, delimiter="|"),
    "titled.csv": lambda texts: table(
        [["Notes, 2020", ""], ["", ""], ["Nr", "TEXT "], *enumerate(texts), []], delimiter=";"
    ),
    "one-column.csv": lambda texts: table([["text"], *([text] for text in texts)]),
    "a.tsv": lambda texts: table(numbered(texts), delimiter="\t"),
    "excel.txt": lambda texts: table(numbered(texts), delimiter="\t"),
    "json.txt": json_lines,
    "array.txt": json.dumps,
    "indented.txt": lambda texts: json.dumps([{"text": text} for text in texts], indent=1),
    "titled-text.csv": lambda texts: table([["Text", ""], [], *numbered(texts)]),
    "no-suffix": json_lines,
}
TEXT_FORMS = MULTILINE_FORMS | {
    "a.txt": "\n\n".join,
    "plain": "\n".join,
    "a.conllu": conllu,
    "commas.txt": lambda texts: table(numbered(texts)),
    "titled.txt": lambda texts: table([["My notes"], *numbered(texts)], delimiter="\t"),
    "unquoted.tsv": lambda texts: "".join(f"{number}\t{text}\n" for number, text in numbered(texts)),
    "unquoted.csv": lambda texts: "\n".join(["text", *texts]),
    "joined.csv": lambda texts: table(numbered(texts[:9])) + "\ufeff" + table(numbered(texts[9:])),
}
COMPRESSIONS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress, ".zst": zstd.compress}
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]


@pytest.mark.parametrize("name", TEXT_FORMS)
def test_every_form_in_every_encoding_and_line_ending(name):
    for encoding in [*ENCODINGS, "utf-16-le", "utf-16-be"]:
        for ending in ("\n", "\r\n", "\r"):
            assert read(name, TEXT_FORMS[name](TEXTS).replace("\n", ending).encode(encoding)) == TEXTS, encoding


@pytest.mark.parametrize("suffix", COMPRESSIONS)
@pytest.mark.parametrize(
    ("name", "write"), [("a.spacy", docbin), ("a.parquet", parquet), ("a", docbin), ("b", parquet)]
)
def test_binary_forms(name, write, suffix):
    assert read(name + suffix, COMPRESSIONS[suffix](write(TEXTS))) == TEXTS


@given(
    texts=st.lists(
        st.text(st.sampled_from("ab é東🙂\n\t,;|\"'\\{}[]:\u2028\x85"), min_size=1).filter(str.strip),
        min_size=1,
        max_size=6,
    ),
    name=st.sampled_from(list(MULTILINE_FORMS)),
    encoding=st.sampled_from(ENCODINGS),
    suffix=st.sampled_from(list(COMPRESSIONS)),
    block_size=st.sampled_from([1, 2, 7, 1000]),
)
def test_any_text_survives_any_form(monkeypatch, texts, name, encoding, suffix, block_size):
    monkeypatch.setattr(json_stream, "BLOCK_SIZE", block_size)
    assert read(name + suffix, COMPRESSIONS[suffix](MULTILINE_FORMS[name](texts).encode(encoding))) == texts


@given(
    name=st.sampled_from(list(TEXT_FORMS)),
    suffix=st.sampled_from(list(COMPRESSIONS)),
    place=st.floats(0, 1),
    junk=st.binary(max_size=8),
    keeps_the_rest=st.booleans(),
)
def test_damage_gives_records_or_a_clear_error(name, suffix, place, junk, keeps_the_rest):
    content = COMPRESSIONS[suffix](TEXT_FORMS[name](TEXTS).encode())
    cut = int(place * len(content))
    try:
        found = read(name + suffix, content[:cut] + junk + content[cut:] * keeps_the_rest)
    except InputError as error:
        assert name in str(error)
    else:
        assert all(isinstance(record, BadLine) or record.encode() is not None for record in found)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (r'{"text": "half \ud83d an emoji"}', "half \ufffd an emoji"),
        (r'{"text": "whole \ud83d\ude42"}', "whole 🙂"),
        (r'{"text": "C:\Users\\x \u12 it\'s"}', r"C:\Users\x \u12 it's"),
        ('{"text": "a\traw tab"}', "a\traw tab"),
        ('{"tokens": ["New York", "", "."]}', ["New York", "."]),
        ('{"text": "wins", "tokens": [{"id": 0}]}', "wins"),
        ('{"text": null}', BadLine("not_text", 2)),
        ('{"tokens": [1]}', BadLine("not_text", 2)),
        ('{"text": ["One text.", "Another text."]}', BadLine("not_text", 2)),
        ("17", BadLine("not_text", 2)),
        ('{"text": "cut off', BadLine("invalid_json", 2)),
        ('{"body": "x", "id": 1}', BadLine("no_text_field", 2, "body, id")),
    ],
)
def test_one_json_line(line, expected):
    assert read("a.jsonl", f'{{"text": "a"}}\n{line}\n{{"text": "b"}}') == ["a", expected, "b"]


@pytest.mark.parametrize("first", ["[1, 2]", "{", "[broken", "Exported on Monday"])
@pytest.mark.parametrize("name", ["a.jsonl", "a.txt"])
def test_a_bad_first_line_costs_no_other(first, name):
    bad, *rest = read(name, f"{first}\n{json_lines(TEXTS)}")
    assert (bad.line, rest) == (1, TEXTS)


@pytest.mark.parametrize("first", ['["Hello"] he said', "Image, text, sound", '{"text": "in a manual"}', "text"])
def test_prose_that_starts_like_another_form_is_still_prose(first):
    assert read("a.txt", "\n".join([first, *TEXTS])) == [first, *TEXTS]


def test_a_bad_element_of_an_array_is_named_by_its_line():
    assert read("a.json", '[\n"a",\n\n {"text": nope},\n null, "b"]') == [
        "a",
        BadLine("invalid_json", 4),
        BadLine("not_text", 5),
        "b",
    ]


def test_a_stray_quotation_mark_costs_one_row():
    assert read("a.csv", 'id,text\n1,"open\n2,b\n3,"c"\n4,too,many\n5\n') == [
        BadLine("malformed_row", 2),
        "b",
        "c",
        BadLine("malformed_row", 5),
        BadLine("malformed_row", 6),
    ]
    assert read("a.tsv", 'id\ttext\n1\t"Hi," she said\n2\t"open\n3\tc\n') == ['"Hi," she said', '"open', "c"]


def test_conllu_surface_tokens_and_text_comments():
    def row(number, form):
        return "\t".join([number, form, *"_" * 8]) + "\n"

    first = row("1-2", "del") + row("1", "de") + row("2", "el") + row("2.1", "x") + row("3", "mar")
    assert read("a.conllu", f"{first}\n# text = As written\n{row('1', 'As')}\nnot a row") == [
        "del mar",
        "As written",
        BadLine("malformed_row", 10),
    ]


@pytest.mark.parametrize("name", ["a.jsonl", "indented.json", "a.csv", "a.txt"])
def test_another_encoding_is_refused_until_it_is_named(name):
    content = TEXT_FORMS[name](TEXTS).encode("cp1252")
    with pytest.raises(InputError, match=r"(?s)line \d+.*--run\.encoding"):
        read(name, content)
    assert read(name, content, encoding="cp1252") == TEXTS


def test_one_damaged_line_is_not_another_encoding():
    assert read("a.txt", "\n".join(TEXTS).encode() + b"\nbad \xff") == [*TEXTS, BadLine("encoding", 31)]


@pytest.mark.parametrize(("name", "content"), [("a.csv", "id,body\n1,x\n"), ("a.parquet", parquet(["x"], "body"))])
def test_another_column_is_named(name, content):
    with pytest.raises(InputError, match=r"(?s)'body'.*--run\.text_field"):
        read(name, content)
    assert read(name, content, text_field="body") == ["x"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((f"a.jsonl{suffix}", pack(json_lines(TEXTS).encode())) for suffix, pack in COMPRESSIONS.items() if suffix),
        ("a.json", json.dumps(TEXTS).encode()),
        ("a.spacy", docbin(TEXTS)),
        ("a.parquet", parquet(TEXTS)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_cut_off_file_is_refused(name, content):
    with pytest.raises(InputError, match="incomplete"):
        read(name, content[:-40])


def test_files_that_are_not_text_are_refused():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("a.txt", "\n".join(TEXTS))
    for name, content in [("a.xlsx", buffer.getvalue()), ("a.txt", bytes(range(8)) * 100 + b"\0" * 99)]:
        with pytest.raises(InputError, match="not a text file"):
            read(name, content)


@pytest.mark.parametrize(
    ("name", "template"), [("a.jsonl", '{"text": "a", "x": %s}'), ("a.json", '[{"text": "a"}, {"x": %s}]')]
)
def test_the_limit_on_nesting(name, template):
    assert read(name, template % ("[" * 98 + '"[[[[["' + "]" * 98))[0] == "a"
    for depth in (100, 200_000):
        with pytest.raises(InputError, match=r"line 1: .* 100 levels"):
            read(name, template % ("[" * depth + "]" * depth))


@pytest.mark.parametrize(("name", "start"), [("a.txt", b""), ("a.json", b'["'), ("a.csv", b'text\n"')])
def test_the_limit_on_a_text(name, start):
    filler = b"word " * 200 + (b"\n" if name == "a.csv" else b"")
    content = gzip.compress(start + filler * (records.MAX_TEXT_BYTES // 1000 + 2000), compresslevel=1)
    with pytest.raises(InputError, match="64 MB"):
        read(f"{name}.gz", content)


def test_the_limit_on_a_text_does_not_apply_to_an_array_on_one_line(monkeypatch):
    monkeypatch.setattr(json_stream, "MAX_TEXT_BYTES", 200)
    monkeypatch.setattr(json_stream, "BLOCK_SIZE", 64)
    assert read("a.json", json.dumps(TEXTS)) == TEXTS


def corpus_texts(project, path, **overrides):
    return [doc.text for doc in project.docs({"paths.raw_text": str(path), **overrides})]


def test_folders_and_globs(project):
    project.write("texts/part-2.jsonl", json_lines(TEXTS[:10]))
    project.write("texts/part-10.TXT.gz", gzip.compress("\n".join(TEXTS[10:20]).encode()))
    project.write("texts/sub/a.csv", table(numbered(TEXTS[20:])))
    for name in (".DS_Store", "._part-2.jsonl", ".git/a.txt", "README.txt", "logo.png", "~$a.csv"):
        project.write(f"texts/{name}", "not the corpus")
    assert corpus_texts(project, project.folder / "texts") == TEXTS
    assert "README.txt, logo.png in" in project.warnings
    assert corpus_texts(project, project.folder / "texts/part-*") == TEXTS[:20]
    assert corpus_texts(project, project.folder / "texts/**/a.csv") == TEXTS[20:]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe(project):
    os.mkfifo(pipe := project.folder / "pipe")
    content = gzip.compress(json_lines(TEXTS).encode())
    threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
    assert corpus_texts(project, pipe) == TEXTS
    assert not list(project.cache.glob("*-scratch-*"))


def test_the_weights_do_not_depend_on_the_form(project):
    project.run()
    for name, write in [("a.csv", TEXT_FORMS["a.csv"]), ("a.spacy", docbin), ("a.txt", "\n".join)]:
        path = project.write(name, write(project.texts))
        project.run({"paths.raw_text": str(path)}, out=project.folder / "other", overwrite=True)
        assert (project.folder / "other/model-last.bin").read_bytes() == project.weights()

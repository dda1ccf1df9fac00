"""Encodings, compression and damage."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlp_pretrain import InputError
from nlp_pretrain.data.readers import records
from nlp_pretrain.data.readers.records import BadLine

from ...support import json_lines
from .forms import (
    COMPRESSIONS,
    ENCODINGS,
    TEXT_FORMS,
    TEXTS,
    docbin,
    parquet,
    read,
)


@pytest.mark.parametrize("name", TEXT_FORMS)
def test_every_form_in_every_encoding_and_line_ending(name):
    text = TEXT_FORMS[name](TEXTS)
    for encoding in [*ENCODINGS, "utf-16-le", "utf-16-be"]:
        for ending in ("\n", "\r\n", "\r"):
            assert read(name, text.replace("\n", ending).encode(encoding)) == TEXTS, encoding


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
        found = read(name + suffix, content[:cut] + junk + (content[cut:] if keeps_the_rest else b""))
    except InputError as error:
        assert name in str(error)
    else:
        assert all(isinstance(record, BadLine) or record.encode() is not None for record in found)


@pytest.mark.parametrize("name", ["a.jsonl", "indented.json", "a.csv", "a.txt"])
def test_another_encoding_is_refused_until_it_is_named(name):
    content = TEXT_FORMS[name](TEXTS).encode("cp1252")
    with pytest.raises(InputError, match=r"(?s)line \d+.*--run\.encoding"):
        read(name, content)
    assert read(name, content, encoding="cp1252") == TEXTS


@pytest.mark.parametrize("text", ["Мы идём домой, потому что уже поздно.", "東京に行きます。"])
def test_utf16_that_has_no_mark_and_no_ascii_start_is_refused_until_it_is_named(text):
    content = f"{text}\n".encode("utf-16-le") * 3
    for encoding in (None, "utf-16"):
        with pytest.raises(InputError, match=r"--run\.encoding"):
            read("a.txt", content, encoding=encoding)
    assert read("a.txt", content, encoding="utf-16-le") == [text] * 3


def test_one_damaged_line_is_not_another_encoding():
    assert read("a.txt", "\n".join(TEXTS).encode() + b"\nbad \xff") == [*TEXTS, BadLine("encoding", 31)]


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


@pytest.mark.parametrize(("name", "start"), [("a.txt", b""), ("a.json", b'["'), ("a.csv", b'text\n"')])
@pytest.mark.slow
def test_the_limit_on_a_text(name, start):
    filler = b"word " * 200 + (b"\n" if name == "a.csv" else b"")
    content = gzip.compress(start + filler * (records.MAX_TEXT_BYTES // 1000 + 2000), compresslevel=1)
    with pytest.raises(InputError, match="64 MB"):
        read(f"{name}.gz", content)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("surrogate", ["\ud83d", "\ude42"])
def test_a_lone_surrogate_costs_one_line_and_a_real_replacement_character_none(encoding, surrogate):
    texts = [*TEXTS, "kept \ufffd"]
    content = "\n".join([f"\ufeffbad {surrogate}.", *texts]).encode(encoding, "surrogatepass")
    assert read("a.txt", content) == [BadLine("encoding", 1), *texts]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", gzip.compress(b"compressed"), "compressed"),
        ("a.txt.gz", b"already decompressed", "already decompressed"),
        ("a.txt", b"BZh starts a bzip2 file", "BZh starts a bzip2 file"),
    ],
    ids=["no suffix", "stale suffix", "prose"],
)
def test_compression_is_known_by_content(name, content, expected):
    assert read(name, content) == [expected]

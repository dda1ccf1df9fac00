import json

import pytest

from nlp_pretrain import InputError
from nlp_pretrain.data.readers import json_stream
from nlp_pretrain.data.readers.records import BadLine

from ...support import json_lines
from .forms import (
    TEXTS,
    read,
)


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


def test_a_bad_element_of_an_array_is_named_by_its_line():
    assert read("a.json", '[\n"a",\n\n {"text": nope},\n null, "b"]') == [
        "a",
        BadLine("invalid_json", 4),
        BadLine("not_text", 5),
        "b",
    ]


@pytest.mark.parametrize(
    ("name", "template"), [("a.jsonl", '{"text": "a", "x": %s}'), ("a.json", '[{"text": "a"}, {"x": %s}]')]
)
def test_the_limit_on_nesting(name, template):
    assert read(name, template % ("[" * 98 + '"[[[[["' + "]" * 98))[0] == "a"
    for depth in (100, 200_000):
        with pytest.raises(InputError, match=r"line 1: .* 100 levels"):
            read(name, template % ("[" * depth + "]" * depth))


def test_the_limit_on_a_text_does_not_apply_to_an_array_on_one_line(monkeypatch):
    monkeypatch.setattr(json_stream, "MAX_TEXT_BYTES", 200)
    monkeypatch.setattr(json_stream, "BLOCK_SIZE", 64)
    assert read("a.json", json.dumps(TEXTS)) == TEXTS

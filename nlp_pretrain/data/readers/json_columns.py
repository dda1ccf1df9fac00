"""A table as pandas' `to_json` writes it by default: `{"column": {"row": value, ...}, ...}`."""

import re
from collections.abc import Iterator
from typing import Any

from .json_records import extract_text, find_key, parse_value, text_column
from .json_stream import scan, unclosed_error
from .records import MAX_TEXT_BYTES, BadLine, Record, Source, same_name, too_long_error
from .streams import DecodingErrors, open_text

_STRING = r'"(?:[^"\\]|\\.)*"'
_FIRST_CELL = re.compile(rf"\s*\{{\s*({_STRING})\s*:\s*\{{\s*({_STRING})\s*:")


def is_by_column(head: str, value: object, text_field: str) -> bool:
    """`head` is the file's start, and `value` its JSON, or None if that is not all of it."""
    if not (first := _FIRST_CELL.match(head)):
        return False
    if not isinstance(value, dict):
        return first[2][1:-1].isdecimal() or same_name(first[1][1:-1], text_field)
    is_table = all(isinstance(column, dict) for column in value.values())
    return is_table and (first[2][1:-1].isdecimal() or find_key(value, text_field) is not None)


def read_json_columns(source: Source) -> Iterator[Record]:
    """A column named exactly as `text_field` is read in one pass. Any other is known only once all have been seen."""
    names: dict[str, None] = {}

    def records(name: str) -> Iterator[Record]:
        for column, number, cell in _cells(source):
            names[column] = None
            if column != name:
                continue
            if isinstance(parsed := parse_value(cell, source, number), BadLine):
                yield parsed
            else:
                yield from (extract_text({name: value}, source.text_field, number) for value in parsed.values())

    yield from records(source.text_field)
    if source.text_field not in names:
        yield from records(text_column(list(names), source))


def json_column_rows(source: Source) -> Iterator[dict[str, Any] | BadLine]:
    """The whole table, which must fit in memory."""
    rows: dict[str, dict[str, Any]] = {}
    for column, number, cell in _cells(source):
        if isinstance(parsed := parse_value(cell, source, number), BadLine):
            yield parsed
        else:
            for row, value in parsed.items():
                rows.setdefault(row, {})[column] = value
    yield from rows.values()


def _cells(source: Source) -> Iterator[tuple[str, int, str]]:
    """Each cell's column, its row's number, and its JSON as `{"row": value}`. The file may be one line of any size."""
    errors = DecodingErrors(source)
    column, rest = "", ""
    depth = number = 0
    with open_text(source) as stream:
        for block, marks, line in scan(stream):
            start = 0
            for position in marks:
                mark = block[position]
                outer = depth
                depth += (mark in "[{") - (mark in "]}")
                if max(outer, depth) > 2:
                    continue
                piece = (rest + block[start:position]).strip()
                rest, start = "", position + 1
                if (outer, depth) == (1, 2):
                    name = parse_value(piece.removesuffix(":"), source, line)
                    column, number = name if isinstance(name, str) else piece, 0
                elif outer == 2 and piece:
                    number += 1
                    errors.count(piece, number)
                    yield column, number, f"{{{piece}}}"
            rest += block[start:]
            if len(rest) > MAX_TEXT_BYTES:
                raise too_long_error(source, line)
    if depth:
        raise unclosed_error(source)
    errors.check()

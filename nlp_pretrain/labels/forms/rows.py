"""JSON, Parquet, CSV and workbooks, each as rows of named values."""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from ...config.schema import RunSettings
from ...data.readers.arrow import arrow_rows
from ...data.readers.json_columns import json_column_rows
from ...data.readers.json_records import find_key, is_too_deep, json_lines, parse_value
from ...data.readers.json_stream import json_elements
from ...data.readers.records import BadLine, Source
from ...data.readers.tables import HEADER_SEARCH_LINES, Header, Rows, find_header, guess_header, table_rows, top_lines
from ...data.readers.workbooks import find_sheet_header, guess_sheet_header, sheet_cells, sheet_rows
from ...errors import InputError, some_names
from ...utils.encoding import is_undecodable
from ..context import Context
from ..records import Place
from ..splits import split_named

Fields = dict[str, Any]
# Any of these shows that a line near the top is a header, whatever the text's column is called.
_OTHER_COLUMNS = ("data", "tokens", "words", "word", "token", "label", "labels")
_TITLE_LINES = 5
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_MAX_LITERAL = 1 << 20


class Row(NamedTuple):
    place: Place
    fields: Fields


@dataclass
class Table:
    source: Source
    kind: str
    rows: list[Row]
    # The names of a column's numbered labels, from the file's schema.
    class_names: dict[str, list[str]] = field(default_factory=dict)

    @cached_property
    def columns(self) -> dict[str, None]:
        return dict.fromkeys(key for row in self.rows for key in row.fields)

    def column(self, *names: str | None) -> str | None:
        """The first of these that it has, as it spells it."""
        return next((key for name in names if name and (key := find_key(self.columns, name)) is not None), None)

    def values(self, column: str | None) -> Iterator[Any]:
        """Those that are there."""
        values = (row.fields.get(column) for row in self.rows) if column is not None else ()
        return (value for value in values if value is not None and value != "")

    def label_column(self, context: Context) -> str | None:
        """The one that `run.label_field` names."""
        found = self.column(context.run.label_field)
        if found is not None:
            context.has_label_field = True
        elif context.run.label_field:
            context.without_label_field[self.source.name] = list(self.columns)
        return found

    def describe_columns(self) -> str:
        return some_names([repr(name[:40]) for name in self.columns], 12)


def parsed(value: Any) -> Any:
    """The list or object that a cell holds, as JSON, Python or NumPy write them. Any other value is unchanged."""
    cell = value.strip() if isinstance(value, str) else ""
    if cell[:1] + cell[-1:] not in ("[]", "{}", "()") or is_too_deep(cell):
        return value
    with suppress(ValueError):
        return json.loads(cell)
    if len(cell) > _MAX_LITERAL:
        return value
    # Python would join the strings of a NumPy array, which has no commas.
    if cell.startswith("[") and not _QUOTED.sub("", cell[1:-1]).strip():
        cell = f"[{','.join(_QUOTED.findall(cell))}]"
    elif re.fullmatch(r"\[[\s0-9.-]+]", cell):
        cell = f"[{','.join(cell[1:-1].split())}]"
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if isinstance(literal := ast.literal_eval(cell), list | tuple | set | dict):
            return json.loads(json.dumps(literal, default=sorted))
    return value


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def objects(value: Any) -> list[Fields]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def json_lines_table(source: Source, context: Context) -> Table:
    return _json_table(json_lines(source), source, "JSON lines", context)


def json_table(source: Source, context: Context) -> Table:
    return _json_table(json_elements(source), source, "JSON", context)


def _json_table(elements: Iterable[tuple[int, str]], source: Source, kind: str, context: Context) -> Table:
    values = [(Place(source.name, line), parse_value(element, source, line)) for line, element in elements]
    if len(values) == 1 and isinstance(values[0][1], dict) and (inner := _unwrapped(values[0][1], source)):
        values = [(values[0][0], each) for each in inner]
    if len(values) > len({place for place, _ in values}):
        values = [(Place(source.name, number, "record"), value) for number, (_, value) in enumerate(values, start=1)]
    rows = []
    for place, value in values:
        if isinstance(value, BadLine):
            context.problems.add(value.reason, place)
        elif (fields := _as_fields(value)) is not None:
            rows.append(Row(place, fields))
        elif value is not None:
            context.problems.add("unlabelled" if isinstance(value, str) else "no_text", place)
    return Table(source, kind, rows)


def _as_fields(value: Any) -> Fields | None:
    """spaCy 2's examples are pairs of a text and its annotations."""
    if isinstance(value, list) and len(value) == 2 and isinstance(value[0], str):
        return {**(value[1] if isinstance(value[1], dict) else {"label": value[1]}), "text": value[0]}
    return value if isinstance(value, dict) else None


def _unwrapped(value: Fields, source: Source) -> list[Any]:
    """The records of a file that is one object: in a list, in a list for each split, or as pandas' other layouts."""
    lists = {key: each for key, each in value.items() if isinstance(each, list) and each}
    if {"columns", "data"} <= lists.keys() and all(isinstance(row, list) for row in lists["data"]):
        return [dict(zip(map(str, lists["columns"]), row, strict=False)) for row in lists["data"]]
    text = find_key(value, source.text_field) or find_key(value, "text")
    is_by_column = len(lists) == len(value) and len(set(map(len, lists.values()))) == 1
    if is_by_column and text in lists and any(" " in str(each) for each in lists[text]):
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if text or value.keys() & {"paragraphs", "tokens", "fields", "result"} or isinstance(value.get("data"), dict | str):
        return []
    records = {key: each for key, each in lists.items() if any(map(_as_fields, each[:10]))}
    if len(records) > 1 and all(map(split_named, records)):
        return [{**row, "split": key} for key, each in records.items() for row in map(_as_fields, each) if row]
    return next(iter(records.values())) if len(records) == 1 else []


def json_column_table(source: Source, context: Context) -> Table:
    return Table(source, "JSON", _numbered(json_column_rows(source), source, context))


def arrow_table(source: Source, context: Context) -> Table:
    class_names: dict[str, list[str]] = {}

    def select(schema: Any) -> list[str]:
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
            class_names.update({name: names for name, each in features.items() if (names := _class_names(each))})
        return list(schema.names)

    return Table(source, "Parquet or Arrow", _numbered(arrow_rows(source, select), source, context), class_names)


def _class_names(feature: Any) -> list[str]:
    """Of a ClassLabel of Hugging Face's `datasets`, or of a list of them."""
    if isinstance(feature, list):
        return _class_names(feature[0]) if feature else []
    if not isinstance(feature, dict):
        return []
    return list(map(str, feature.get("names") or ())) or _class_names(feature.get("feature"))


def _numbered(rows: Iterable[Fields | BadLine], source: Source, context: Context) -> list[Row]:
    found = []
    for number, row in enumerate(rows, start=1):
        if isinstance(row, BadLine):
            context.problems.add(row.reason, Place(source.name, row.line, "row"))
        else:
            found.append(Row(Place(source.name, number, "row"), row))
    return found


def has_header(lines: Sequence[str], run: RunSettings) -> bool:
    """Or needs none, since its columns are given by number."""
    return run.text_field.isdecimal() or bool(_header(lambda name: find_header(lines[:HEADER_SEARCH_LINES], name), run))


def text_table(source: Source, context: Context) -> Table:
    top = top_lines(source)
    header = _any_header(lambda name: find_header(top, name), guess_header(top), context.run)
    kind = "TSV" if header.separator == "\t" else "CSV"
    return _cell_table(source, kind, header, table_rows(source, header), context)


def sheet_table(source: Source, context: Context) -> Table:
    if not (cells := sheet_cells(source)):
        return Table(source, "a workbook", [])
    header = _any_header(lambda name: find_sheet_header(cells, name), guess_sheet_header(cells), context.run)
    return _cell_table(source, "a workbook", header, sheet_rows(cells, header), context)


def _header(find: Callable[[str], Header | None], run: RunSettings) -> Header | None:
    # The setting may be meant for the raw text alone.
    named = (find(name) for name in (run.text_field, "text") if not name.isdecimal())
    others = (find(name) for name in (run.label_field, *_OTHER_COLUMNS) if name and not name.isdecimal())
    near_top = (each for each in others if each and each.line <= _TITLE_LINES and len(each.names) > 1)
    return next(filter(None, named), None) or next((replace(each, text_column=0) for each in near_top), None)


def _any_header(find: Callable[[str], Header | None], guess: Header, run: RunSettings) -> Header:
    """Columns that are given by number count from 1, unless the file numbers them from 0, as pandas does."""
    if not run.text_field.isdecimal() or guess.names[-2:] == [str(len(guess.names) - 2), str(len(guess.names) - 1)]:
        return _header(find, run) or guess
    if named := _header(find, run):
        return named
    return replace(guess, line=0, names=[str(number) for number in range(1, len(guess.names) + 1)])


def _cell_table(source: Source, kind: str, header: Header, cells: Rows, context: Context) -> Table:
    names = [name.strip() for name in header.names]
    for name, count in Counter(names).items():
        if count > 1 and name.lower() in ("text", "label", "labels", context.run.text_field, context.run.label_field):
            raise InputError(f"{source.name} has two columns named {name!r}. Rename one.")
    rows = []
    for line, row in cells:
        place = Place(source.name, line, "line" if source.sheet is None else "row")
        if row is None:
            context.problems.add("malformed_row", place)
        elif any(is_undecodable(cell) for cell in row):
            context.problems.add("encoding", place)
        else:
            # A short row lacks its last cells.
            rows.append(Row(place, dict(zip(names, [*row, *[""] * len(names)], strict=False))))
    return Table(source, kind, rows)

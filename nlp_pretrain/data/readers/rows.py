"""Each text of a file with the rest of its record. Nothing is left out, so the rows are the file's own."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ...utils.encoding import is_undecodable
from .arrow import arrow_rows, read_arrow
from .formats import detect_format
from .json_columns import json_column_rows, read_json_columns
from .json_records import enclosing_object, extract_text, json_lines, parse_value, read_json_lines
from .json_stream import json_elements, read_json_stream
from .lines import read_plain
from .records import BadLine, Record, Source, check_size
from .streams import text_or_bad_line
from .tables import Header, Rows, read_table, table_rows, text_header
from .workbooks import read_sheet, sheet_cells, sheet_header, sheet_rows


class Row(NamedTuple):
    record: Record
    # With the text, under its own name.
    fields: dict[str, Any]


def read_rows(source: Source) -> Iterator[Row]:
    reader = detect_format(source)
    if reader in (read_json_lines, read_json_stream):
        elements = json_lines(source) if reader is read_json_lines else json_elements(source)
        return (_of_value(parse_value(element, source, line), source, line) for line, element in elements)
    if reader in (read_json_columns, read_arrow):
        values = json_column_rows(source)
        if reader is read_arrow:
            values = arrow_rows(source, lambda schema: list(schema.names), decodes_all=False)
        return (_of_value(value, source, number) for number, value in enumerate(values, start=1))
    if reader is read_table:
        header = text_header(source)
        return _of_cells(header, table_rows(source, header, keeps_all=True)) if header else iter(())
    if reader is read_sheet:
        header = sheet_header(cells := sheet_cells(source), source)
        return _of_cells(header, sheet_rows(cells, header, keeps_all=True)) if header else iter(())
    return map(_of_text, reader(replace(source, keeps_blank_lines=reader is read_plain)))


def _of_text(record: Record) -> Row:
    return Row(record, {"text": record if isinstance(record, str) else None})


def _of_value(value: Any, source: Source, line: int) -> Row:
    if isinstance(value, BadLine) or not isinstance(value, dict):
        return _of_text(value if isinstance(value, BadLine) else extract_text(value, source.text_field, line))
    record = extract_text(value, source.text_field, line)
    if isinstance(record, BadLine) and (found := enclosing_object(value, source.text_field)):
        # A data frame writes an empty text as null or NaN, and one that is all digits as a number.
        text = found[0][found[1]]
        record = "" if text is None or text != text else str(text) if type(text) in (int, float) else record
    if isinstance(record, str):
        check_size(record, source, line)
    return Row(record, value)


def _of_cells(header: Header, rows: Rows) -> Iterator[Row]:
    """A repeated name gets a number, as in pandas."""
    seen: Counter[str] = Counter()
    names = []
    for name in header.names:
        names.append(f"{name}.{seen[name]}" if seen[name] else name)
        seen[name] += 1
    blank = dict.fromkeys(names, "")
    for line, cells in rows:
        if cells is None:
            yield Row(BadLine("malformed_row", line), blank)
        elif is_undecodable("".join(cells)):
            readable = (cell.encode(errors="replace").decode() for cell in cells)
            record = text_or_bad_line(cells[header.text_column], line)
            yield Row(record, blank | dict(zip(names, readable, strict=False)))
        else:
            yield Row(cells[header.text_column], blank | dict(zip(names, cells, strict=False)))

"""CSV and TSV, as spreadsheets and scripts write them."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from .records import (
    MAX_TEXT_BYTES,
    BadLine,
    Record,
    Source,
    check_size,
    missing_column_error,
    same_name,
    too_long_error,
)
from .streams import read_lines, text_or_bad_line

SEPARATORS = ",;\t|"
HEADER_SEARCH_LINES = 50
# Enough for a column for each of some thousand labels, and below the default limit of `csv` for a cell.
_HEADER_CHARACTERS = 100_000
# So many lines of one quoted cell don't each have the header's number of commas by chance.
_MANY_LINES = 10
_LONG_ROW = 1 << 20
# In a table of one column, a comma is part of the text.
_NO_SEPARATOR = "\x1f"
# What a spreadsheet would run, after any apostrophes that protect it already.
_FORMULA = re.compile(r"'*(\s*[=+@-]|[\t\r])")
_NUMBER = re.compile(r"-[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    names: list[str]
    text_column: int


# Each row's line number and cells, or None if it is malformed.
Rows = Iterator[tuple[int, list[str] | None]]


def escape_formula(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def find_header(lines: Sequence[str], text_field: str) -> Header | None:
    """The first line that names the text column. One with several names is preferred, as a lone one may be a title."""
    candidates = list(_candidates(lines, text_field))
    for header in candidates:
        if sum(map(bool, header.names)) > 1 and consistency(header, lines) > 0.5:
            return header
    return next(iter(candidates), None)


def consistency(header: Header, lines: Sequence[str]) -> float:
    """The fraction of the rows after a header that have as many cells as it has."""
    below = (line[:_HEADER_CHARACTERS] + "\n" for line in lines[header.line : header.line + HEADER_SEARCH_LINES])
    widths: list[int] = []
    with suppress(csv.Error):
        widths.extend(len(row) for row in csv.reader(below, delimiter=header.separator) if row)
    return widths.count(len(header.names)) / max(1, len(widths))


def _candidates(lines: Sequence[str], text_field: str) -> Iterator[Header]:
    for number, line in enumerate(lines, start=1):
        for separator, names in _split_by_each_separator(line):
            columns = [index for index, name in enumerate(names) if name == text_field]
            columns += [index for index, name in enumerate(names) if same_name(name, text_field)]
            if columns:
                yield Header(number, separator if len(names) > 1 else _NO_SEPARATOR, names, columns[0])
                break


def _split_by_each_separator(line: str) -> list[tuple[str, list[str]]]:
    """Each separator with the cells that it gives, most cells first."""
    readers = [
        (each, csv.reader([line[:_HEADER_CHARACTERS]], delimiter=each, skipinitialspace=True)) for each in SEPARATORS
    ]
    return sorted(((each, next(reader, [])) for each, reader in readers), key=lambda split: -len(split[1]))


def text_header(source: Source) -> Header | None:
    """None for an empty file."""
    top = top_lines(source)
    if (header := find_header(top, source.text_field)) is None and any(map(str.strip, top)):
        raise missing_column_error(source, guess_header(top).names)
    return header


def read_table(source: Source) -> Iterator[Record]:
    if (header := text_header(source)) is None:
        return
    for line, cells in table_rows(source, header):
        yield BadLine("malformed_row", line) if cells is None else text_or_bad_line(cells[header.text_column], line)


def top_lines(source: Source) -> list[str]:
    """Those that may be the header."""
    return [line[:_HEADER_CHARACTERS].replace("\0", "") for _, line in islice(read_lines(source), HEADER_SEARCH_LINES)]


def guess_header(lines: Sequence[str]) -> Header:
    """Where no column's name is known: the fullest of the first lines."""
    splits = ((number, *_split_by_each_separator(line)[0]) for number, line in enumerate(lines[:5], start=1))
    return max((Header(*split, 0) for split in splits), key=lambda header: sum(map(bool, header.names)))


def table_rows(source: Source, header: Header, *, keeps_all: bool = False) -> Rows:
    """The rows below the header, whose `line` is 0 if it is not in the file.

    Unless it `keeps_all`, empty rows and repeats of the header are left out.
    """
    is_padded = f"{header.separator} " in top_lines(source)[header.line - 1] if header.line else False
    for line, cells in _rows(source, header, is_padded):
        is_empty = cells is not None and not any(cell.strip() for cell in cells)
        # A blank line is a row only in a table of one column.
        if (is_empty or cells == header.names) and not (keeps_all and (cells or len(header.names) == 1)):
            continue
        if is_empty:
            yield line, [""] * len(header.names)
        elif cells is None or len(cells) <= header.text_column or any(cells[len(header.names) :]):
            yield line, None
        else:
            check_size(cells[header.text_column], source, line)
            yield line, list(map(unescape_formula, cells))


def _rows(source: Source, header: Header, is_padded: bool) -> Rows:
    """After a malformed row, parsing resumes at the next line."""
    # The limit is global, and 128 kB by default. It is only ever raised, so that other users of `csv` lose nothing.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_BYTES))
    lines = islice(read_lines(source), header.line, None)
    pushed_back: deque[tuple[int, str]] = deque()
    row_lines: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        while line := pushed_back.popleft() if pushed_back else next(lines, None):
            row_lines.append(line)
            yield line[1] + "\n"

    def new_reader() -> Iterator[list[str]]:
        return csv.reader(feed(), delimiter=header.separator, strict=True, skipinitialspace=is_padded)

    reader = new_reader()
    while True:
        row_lines.clear()
        try:
            cells: list[str] | None = next(reader)
            is_malformed = _are_separate_rows(row_lines, header)
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error) and not _are_separate_rows(row_lines, header):
                raise too_long_error(source, row_lines[0][0]) from None
            is_malformed = True
        if is_malformed:
            pushed_back.extendleft(reversed(row_lines[1:]))
            reader = new_reader()
            # Many programs write tab-separated text with no quoting at all.
            cells = row_lines[0][1].split(header.separator) if header.separator in ("\t", _NO_SEPARATOR) else None
        elif sum(len(line) for _, line in row_lines) > _LONG_ROW:
            # A reader keeps four bytes for each character of its longest cell.
            reader = new_reader()
        yield row_lines[0][0], cells


def _are_separate_rows(lines: Sequence[tuple[int, str]], header: Header) -> bool:
    """Whether lines that quotation marks join are rows of their own, joined by two stray marks.

    They are if nearly all have the header's number of cells, with numbers and gaps where the first has them. Prose has
    commas, so a table that is not tab-separated also needs a column of numbers, or many such lines.
    """
    if len(lines) < 2 or len(header.names) < 2:
        return False

    def shape(line: str) -> list[tuple[bool, bool]]:
        cells = [cell.strip() for cell in line.split(header.separator)]
        others = cells[: header.text_column] + cells[header.text_column + 1 :]
        return [(cell.isdecimal(), not cell) for cell in others]

    first, *rest = (shape(line) for _, line in islice(lines, 1000) if line.strip())
    is_many = len(rest) >= _MANY_LINES
    n_alike = sum(len(each) == len(first) if is_many else each == first for each in rest)
    is_distinctive = is_many or header.separator == "\t" or any(is_number for is_number, _ in first)
    return len(first) == len(header.names) - 1 and n_alike > 0.75 * len(rest) and is_distinctive

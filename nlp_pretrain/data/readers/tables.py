"""CSV and TSV, as spreadsheets and scripts write them."""

import csv
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from .records import MAX_TEXT_BYTES, BadLine, Record, Source, check_size, no_text_column, same_name, too_long
from .streams import read_lines, unless_undecodable

SEPARATORS = ",;\t|"
HEADER_SEARCH_LINES = 50
# In a table of one column, a comma is part of the text.
_NO_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    names: list[str]
    text_column: int


def find_header(lines: Sequence[str], text_field: str) -> Header | None:
    """The first line that names the text's column. A title may do so too, but has no other name beside it."""
    candidates = list(_candidates(lines, text_field))
    for header in candidates:
        if sum(map(bool, header.names)) > 1 and share_that_fit(header, lines) > 0.5:
            return header
    return next(iter(candidates), None)


def share_that_fit(header: Header, lines: Sequence[str]) -> float:
    """Of the rows after a header, the share that have its number of cells."""
    below = (line[:10_000] + "\n" for line in lines[header.line : header.line + HEADER_SEARCH_LINES])
    widths: list[int] = []
    with suppress(csv.Error):
        widths.extend(len(row) for row in csv.reader(below, delimiter=header.separator) if row)
    return widths.count(len(header.names)) / max(1, len(widths))


def _candidates(lines: Sequence[str], text_field: str) -> Iterator[Header]:
    for number, line in enumerate(lines, start=1):
        for separator, names in _splits(line):
            columns = [index for index, name in enumerate(names) if name == text_field]
            columns += [index for index, name in enumerate(names) if same_name(name, text_field)]
            if columns:
                yield Header(number, separator if len(names) > 1 else _NO_SEPARATOR, names, columns[0])
                break


def _splits(line: str) -> list[tuple[str, list[str]]]:
    readers = [(each, csv.reader([line[:10_000]], delimiter=each, skipinitialspace=True)) for each in SEPARATORS]
    return sorted(((each, next(reader, [])) for each, reader in readers), key=lambda split: -len(split[1]))


def read_table(source: Source) -> Iterator[Record]:
    top = [line[:10_000].replace("\0", "") for _, line in islice(read_lines(source), HEADER_SEARCH_LINES)]
    if not any(line.strip() for line in top):
        return
    header = find_header(top, source.text_field)
    if header is None:
        rows = [_splits(line)[0][1] for line in top[:5]]
        raise no_text_column(source, max(rows, key=lambda cells: sum(map(bool, cells))))
    is_padded = f"{header.separator} " in top[header.line - 1]
    for line, cells in _rows(source, header, is_padded):
        if cells is not None and (cells == header.names or not any(cell.strip() for cell in cells)):
            continue
        if cells is None or len(cells) <= header.text_column or any(cells[len(header.names) :]):
            yield BadLine("malformed_row", line)
        else:
            check_size(cells[header.text_column], source, line)
            yield unless_undecodable(cells[header.text_column], line)


def _rows(source: Source, header: Header, is_padded: bool) -> Iterator[tuple[int, list[str] | None]]:
    """Rows with their first line. A stray quotation mark costs one line, never those after it."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_BYTES))
    lines = islice(read_lines(source), header.line, None)
    put_back: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        while line := put_back.popleft() if put_back else next(lines, None):
            taken.append(line)
            yield line[1] + "\n"

    def new_reader() -> Iterator[list[str]]:
        return csv.reader(feed(), delimiter=header.separator, strict=True, skipinitialspace=is_padded)

    reader = new_reader()
    while True:
        taken.clear()
        try:
            cells: list[str] | None = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_long(source, taken[0][0]) from None
            put_back.extendleft(reversed(taken[1:]))
            reader = new_reader()
            # Many programs write tab-separated text with no quoting at all.
            cells = taken[0][1].split(header.separator) if header.separator in ("\t", _NO_SEPARATOR) else None
        yield taken[0][0], cells

"""Excel's and LibreOffice's workbooks. Each sheet is a table."""

import datetime
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any
from zipfile import BadZipFile, ZipFile

from python_calamine import CalamineError, PasswordError, SheetTypeEnum, SheetVisibleEnum, load_workbook

from ...errors import InputError, brief, some_names
from ...events import Emit, RunWarning
from .records import Record, Source, missing_column_error, same_name
from .streams import first_bytes, open_bytes, open_raw
from .tables import HEADER_SEARCH_LINES, Header, Rows, unescape_formula

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# A workbook is read into memory.
_MAX_UNPACKED_BYTES = 1 << 30
_ZIP_MAGIC = b"PK\x03\x04"
_OLE_MAGIC = b"\xd0\xcf\x11\xe0"


def is_workbook(source: Source) -> bool:
    start = first_bytes(source, 128)
    if source.name.lower().endswith(WORKBOOK_SUFFIXES):
        return start.startswith((_ZIP_MAGIC, _OLE_MAGIC))
    if not start.startswith(_ZIP_MAGIC):
        return False
    with open_raw(source) as file, suppress(BadZipFile):
        return b"opendocument.spreadsheet" in start or "xl/workbook.xml" in ZipFile(file).namelist()
    return False


def sheet_sources(source: Source, emit: Emit) -> list[Source]:
    """The sheets that are visible and not empty. A hidden one is named."""
    with _open(source) as workbook:
        sheets = [each for each in workbook.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        sheets = [each for each in sheets if workbook.get_sheet_by_name(each.name).height] or sheets[:1]
    if hidden := [repr(each.name) for each in sheets if each.visible != SheetVisibleEnum.Visible]:
        emit(RunWarning(f"Not reading the hidden sheets of {source.name}: {some_names(hidden)}."))
    names = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
    if len(names) == 1:
        return [replace(source, sheet=names[0])]
    return [replace(source, name=f"{source.name} [{name}]", sheet=name, parts=(*source.parts, name)) for name in names]


def read_sheet(source: Source) -> Iterator[Record]:
    if header := sheet_header(cells := sheet_cells(source), source):
        yield from (row[header.text_column] for _, row in sheet_rows(cells, header) if row)


def sheet_header(cells: Sequence[list[str]], source: Source) -> Header | None:
    """None for an empty sheet."""
    if (header := find_sheet_header(cells, source.text_field)) is None and cells:
        raise missing_column_error(source, guess_sheet_header(cells).names)
    return header


def sheet_cells(source: Source) -> list[list[str]]:
    """As text, from the sheet's first row on. A formula gives its stored result, and an error such as #N/A nothing."""
    with _open(source) as workbook:
        rows = workbook.get_sheet_by_name(source.sheet).to_python(skip_empty_area=False)
    return [list(map(_as_text, row)) for row in rows]


def find_sheet_header(cells: Sequence[list[str]], text_field: str) -> Header | None:
    """The first row that names the text column. One with several names is preferred, as a lone one may be a title."""
    headers = [
        Header(number, "", row, column)
        for number, row in enumerate(cells[:HEADER_SEARCH_LINES], start=1)
        for column, name in enumerate(row)
        if same_name(name, text_field)
    ]
    return min(headers, key=lambda header: sum(map(bool, header.names)) < 2, default=None)


def guess_sheet_header(cells: Sequence[list[str]]) -> Header:
    """Where no column's name is known: the fullest of the first rows."""
    headers = (Header(number, "", row, 0) for number, row in enumerate(cells[:HEADER_SEARCH_LINES], start=1))
    return max(headers, key=lambda header: sum(map(bool, header.names)))


def sheet_rows(cells: Sequence[list[str]], header: Header, *, keeps_all: bool = False) -> Rows:
    for number, row in enumerate(cells[header.line :], start=header.line + 1):
        if keeps_all or (row != header.names and any(cell.strip() for cell in row)):
            yield number, row


def _as_text(value: object) -> str:
    """Every number is stored as a float, and every date as a time."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return unescape_formula(str(value))


@contextmanager
def _open(source: Source) -> Iterator[Any]:
    with open_bytes(source) as stream:
        content = io.BytesIO(stream.read(_MAX_UNPACKED_BYTES + 1))
    size = content.getbuffer().nbytes
    with suppress(BadZipFile):
        size = max(size, sum(info.file_size for info in ZipFile(content).infolist()))
    if size > _MAX_UNPACKED_BYTES:
        raise InputError(f"{source.name} unpacks to more than 1 GB, the limit for a workbook. Save it as CSV.")
    content.seek(0)
    try:
        yield load_workbook(content)
    except PasswordError:
        raise InputError(f"{source.name} needs a password. Save a copy without one.") from None
    except (CalamineError, OSError) as error:
        raise InputError(f"Can't read {source.name} as a workbook: {brief(error)}.\nSave it as CSV.") from None

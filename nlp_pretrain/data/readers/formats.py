"""Detecting a file's format from its name and its first lines."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import PurePath

from ...errors import InputError
from .arrow import ARROW_FILE_MAGIC, ARROW_STREAM_MAGIC, PARQUET_MAGIC, read_arrow
from .compression import COMPRESSED_SUFFIXES
from .docbin import read_docbin
from .json_columns import is_by_column, read_json_columns
from .json_records import is_too_deep, read_json_lines
from .json_stream import read_json_stream
from .lines import CONLLU_ROW, NUMBERED_LINE, WIKI_START, read_conllu, read_numbered, read_plain, read_wiki
from .records import Record, Source
from .streams import first_bytes, open_text
from .tables import HEADER_SEARCH_LINES, consistency, find_header, read_table
from .token_columns import has_token_columns, read_token_columns
from .workbooks import WORKBOOK_SUFFIXES, read_sheet

Reader = Callable[[Source], Iterator[Record]]

_BY_SUFFIX: dict[str, Reader] = {
    **dict.fromkeys([".jsonl", ".ndjson", ".jl"], read_json_lines),
    ".json": read_json_stream,
    **dict.fromkeys([".txt", ".text"], read_plain),
    # A file that is named as a workbook, but is none, has tab-separated text.
    **dict.fromkeys([".csv", ".tsv", ".tab", *WORKBOOK_SUFFIXES], read_table),
    **dict.fromkeys([".conllu", ".conll"], read_conllu),
    ".spacy": read_docbin,
    **dict.fromkeys([".parquet", ".arrow", ".feather"], read_arrow),
}
# Zip, PDF, PNG, JPEG, old Microsoft Office files, 7z and tar.
_BINARY_MAGIC = re.compile(rb"PK\x03\x04|%PDF-|\x89PNG|\xff\xd8\xff|\xd0\xcf\x11\xe0|7z\xbc\xaf|.{257}ustar", re.DOTALL)
_JSON_START = re.compile(r'\s*(\[\s*[{"]|\{\s*")')
_HEAD_SIZE = 1 << 18
_TOKEN_SAMPLE_LINES = 500


def format_by_name(name: str) -> Reader | None:
    path = PurePath(name.lower())
    return _BY_SUFFIX.get((path.with_suffix("") if path.suffix in COMPRESSED_SUFFIXES else path).suffix)


def detect_format(source: Source) -> Reader:
    if source.sheet is not None:
        return read_sheet
    by_name = format_by_name(source.name)
    start = first_bytes(source, 512)
    if by_name in (read_docbin, read_arrow):
        return by_name if start else read_plain
    if start.startswith((PARQUET_MAGIC + b"\x15", ARROW_FILE_MAGIC, ARROW_STREAM_MAGIC)):
        return read_arrow
    # A DocBin is a zlib stream.
    if start.startswith(b"\x78\x9c"):
        return read_docbin
    advice = "Unpack it, or export its text as JSON lines, CSV or plain text."
    if _BINARY_MAGIC.match(start):
        raise InputError(f"{source.name} is not a text file, a workbook or a zip archive.\n{advice}")
    with open_text(source) as stream:
        head = stream.read(_HEAD_SIZE).lstrip("\ufeff")
    if head.count("\0") > len(head) // 100 + 1:
        raise InputError(
            f"{source.name} is not a text file, or is UTF-16 with no byte-order mark.\n"
            f"{advice} For UTF-16, give --run.encoding utf-16-le or utf-16-be."
        )
    lines = [line.strip() for line in head.split("\n", 200)[:200] if line.strip()] or [""]
    has_json_lines = len(lines) > 1 and any(map(_is_object, lines[:2]))
    if head.lstrip().startswith("{") and not has_json_lines and is_by_column(head, _parse(head), source.text_field):
        return read_json_columns
    if by_name in (read_json_lines, read_json_stream):
        return _json_layout(lines, by_name)
    # The last line may be cut off.
    top = head.split("\n", _TOKEN_SAMPLE_LINES)[:-1]
    is_conllu = any(map(CONLLU_ROW.fullmatch, lines))
    has_header = by_name is read_table and find_header(top[:HEADER_SEARCH_LINES], source.text_field)
    if not is_conllu and not has_header and has_token_columns(top, is_conll=by_name is read_conllu):
        return read_token_columns
    return by_name if by_name in (read_table, read_conllu) else _format_by_content(head, lines, source, by_name)


def _json_layout(lines: list[str], by_name: Reader | None) -> Reader:
    """Choose between JSON lines and multi-line JSON. Both are found under both suffixes."""
    if lines[0] == "{" and len(lines) > 1 and not lines[1].startswith("{"):
        return read_json_stream
    if lines[0].startswith("["):
        lines_follow = len(lines) > 1 and lines[0] != "[" and _parse(lines[1]) is not None
        return read_json_lines if lines_follow and not lines[0].endswith(",") else read_json_stream
    is_multiline = by_name is read_json_stream and lines[0].startswith("{") and not any(map(_is_object, lines))
    return read_json_stream if is_multiline else read_json_lines


def _format_by_content(head: str, lines: list[str], source: Source, by_name: Reader | None) -> Reader:
    """The format of a .txt file, or of one with an unknown suffix: plain text, unless it clearly is another."""
    is_indented = lines[0] in ("[", "{") and _JSON_START.match(head)
    is_one_array = len(lines) == 1 and (len(head) >= _HEAD_SIZE - 1 or isinstance(_parse(lines[0]), list))
    has_objects = 2 * sum(map(_is_object, lines[:20])) > len(lines[:20])
    if has_objects or is_indented or (_JSON_START.match(head) and (by_name is None or is_one_array)):
        return _json_layout(lines, None)
    rows = [line for line in lines if not line.startswith("#")][:2]
    if rows and all(CONLLU_ROW.fullmatch(row) for row in rows):
        return read_conllu
    top = [line.replace("\0", "") for line in head.split("\n", HEADER_SEARCH_LINES)[:HEADER_SEARCH_LINES]]
    header = find_header(top, source.text_field)
    # Excel's "Unicode text", for one, is a tab-separated .txt.
    if header and header.line <= 5 and len(header.names) > 1 and consistency(header, top) > 0.8:
        return read_table
    if WIKI_START.fullmatch(lines[0]):
        return read_wiki
    numbered = [NUMBERED_LINE.fullmatch(line) for line in lines[:20]]
    is_numbered = len(numbered) > 2 and all(numbered) and any(" " in match[1] for match in numbered if match)
    return read_numbered if is_numbered else read_plain


def _is_object(line: str) -> bool:
    return isinstance(_parse(line.removesuffix(",")), dict)


def _parse(line: str) -> object:
    try:
        return None if is_too_deep(line) else json.loads(line)
    except ValueError:
        return None

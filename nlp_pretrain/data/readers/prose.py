"""Choosing the sources that hold prose. Markup and tables of numbers don't."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from ...errors import InputError, bullets, some_names
from ...events import Emit, RunWarning
from .formats import detect_format
from .lines import read_numbered, read_plain
from .records import BadLine, Source
from .streams import open_text
from .tables import find_header, read_table, top_lines
from .token_columns import read_token_columns
from .workbooks import find_sheet_header, read_sheet, sheet_cells

_SAMPLE_CHARACTERS = 1 << 16
_SAMPLE_LINES = 300
_SAMPLE_RECORDS = 50
_TAG = re.compile(r"<[/?!]?[A-Za-z][^<>]*>")
_CLOSING_TAG = re.compile(r"</[A-Za-z][^<>]*>|/>")
_MARKUP_SUFFIX = re.compile(r"\.(xml|html?|xhtml|tei|xmi|sgml?|tmx|svg)(\.\w+)?$", re.IGNORECASE)
# Scripts from Thai on include those that put no spaces between words.
_WORD = re.compile(r"[^\s\u0e00-\U0010ffff]{1,30}")
_MIN_LINES = 3
_MIN_WORD_LINES = 20


def prose_sources(sources: Sequence[Source], emit: Emit) -> list[Source]:
    """The others are named. If they are all that there is, they are refused."""
    kept, refused, doubtful = [], [], []
    for source in sources:
        form = detect_format(source)
        is_text = form in (read_plain, read_numbered, read_token_columns)
        # A table that stands alone has its own error, which names its columns.
        lacks_text = len(sources) > 1 and form in (read_table, read_sheet) and not _has_text_column(source)
        lines = _first_lines(source) if is_text or (lacks_text and form is read_table) else []
        if lacks_text and form is read_sheet:
            refused.append(f"{source.name} has no column named {source.text_field!r} (see --run.text_field)")
        elif kind := _markup(source, lines) or (form is not read_token_columns and _numbers(lines)):
            refused.append(f"{source.name} has {kind}")
        else:
            kept.append(source)
            if form is read_plain and (kind := _columns_or_words(lines)):
                doubtful.append(f"{source.name} has {kind}")
    if not kept:
        raise InputError(
            f"There is no prose to train on:{bullets(refused, shown=10)}\n"
            "Extract the text first. JSON lines and a table's text column are trained on whatever they hold."
        )
    if refused:
        emit(RunWarning(f"Not reading what is not prose:{bullets(refused, shown=10)}"))
    if doubtful:
        emit(
            RunWarning(
                f"Some files don't look like prose, and are trained on as they are:{bullets(doubtful, shown=10)}\n"
                "Extract their text first, or leave them out by giving a glob."
            )
        )
    return kept


def without_extra_sheets(sources: Sequence[Source], emit: Emit) -> list[Source]:
    """A sheet of instructions or of totals is named, unless there is nothing else."""
    extras = [each for each in sources if len(sources) > 1 and each.sheet is not None and not _has_text_column(each)]
    if not 0 < len(extras) < len(sources):
        return list(sources)
    emit(RunWarning(f"Not reading {some_names([each.name for each in extras])}, with no column of texts."))
    return [each for each in sources if each not in extras]


def with_own_text_field(source: Source) -> Source:
    """For a `text_field` that may be meant for the labels alone: a file that lacks it is read by `text`."""
    plain = replace(source, text_field="text")
    return plain if source.text_field != "text" and not _has_texts(source) and _has_texts(plain) else source


def _has_texts(source: Source) -> bool:
    with suppress(InputError):
        records = islice(detect_format(source)(source), _SAMPLE_RECORDS)
        return any(not isinstance(record, BadLine) for record in records)
    return False


def _has_text_column(source: Source) -> bool:
    if source.sheet is not None:
        return bool(find_sheet_header(sheet_cells(source), source.text_field))
    return bool(find_header(top_lines(source), source.text_field))


def _first_lines(source: Source) -> list[str]:
    with open_text(source) as stream:
        lines = stream.read(_SAMPLE_CHARACTERS).lstrip("\ufeff").split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    return [line.strip() for line in lines if line.strip()]


def _markup(source: Source, lines: Sequence[str]) -> str | None:
    """Prose may have tokens such as <unk>, and a <br /> here and there. XML may have its text on lines of its own."""
    tagged = [line for line in lines if _TAG.match(line) or 4 * sum(map(len, _TAG.findall(line))) > len(line)]
    if not tagged:
        return None
    is_declared = lines[0].lower().startswith(("<?xml", "<!doctype", "<html")) or _MARKUP_SUFFIX.search(source.name)
    is_closed = any(map(_CLOSING_TAG.search, tagged))
    has_root = bool(_TAG.fullmatch(lines[0]))
    is_markup = is_declared or (is_closed and (has_root or 2 * len(tagged) > len(lines)))
    return _with_sample("XML or HTML", tagged) if is_markup else None


def _numbers(lines: Sequence[str]) -> str | None:
    """A sentence with a long number in it has words too."""

    def is_numbers(line: str) -> bool:
        cells = re.split(r"[\s,;|]+", line)
        n_numbers = sum(sum(map(str.isdigit, cell)) > sum(map(str.isalpha, cell)) for cell in cells)
        return 2 * n_numbers >= len(cells) and sum(map(str.isdigit, line)) > sum(map(str.isalpha, line))

    found = list(filter(is_numbers, lines))
    return _with_sample("numbers", found) if len(lines) >= _MIN_LINES and 2 * len(found) > len(lines) else None


def _columns_or_words(lines: Sequence[str]) -> str | None:
    for kind, found, min_lines in (
        ("columns", [line for line in lines if line.count("\t") > 1], _MIN_LINES),
        ("a word on each line", list(filter(_WORD.fullmatch, lines)), _MIN_WORD_LINES),
    ):
        if len(lines) >= min_lines and 2 * len(found) > len(lines):
            return _with_sample(kind, found)
    return None


def _with_sample(kind: str, lines: Sequence[str]) -> str:
    return f"{kind}, such as {lines[len(lines) // 2][:80]!r}"

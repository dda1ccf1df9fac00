"""Reading spaCy's patterns as JSON, or terms as lines or as a table."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from spacy.schemas import validate_token_pattern

from ....data.readers.formats import detect_format
from ....data.readers.json_records import find_key, json_lines, parse_value, read_json_lines
from ....data.readers.json_stream import json_elements, read_json_stream
from ....data.readers.records import BadLine, Source
from ....data.readers.streams import read_lines
from ....data.readers.tables import Header, guess_header, read_table, table_rows, top_lines
from ....data.readers.workbooks import is_workbook, sheet_cells, sheet_sources
from ....errors import ConfigError, InputError, brief, some_names
from ....events import ignore
from ....utils.encoding import is_undecodable

_TERM_COLUMNS = ("pattern", "term", "terms", "name", "names", "text", "entity")
_LABEL_COLUMNS = ("label", "type")
_MAX_TERM_CHARACTERS = 500


class Pattern(NamedTuple):
    label: str
    # A phrase, or a pattern of tokens.
    pattern: str | list[dict[str, Any]]
    # Whether it is from a list of terms, whose letter case need not be the text's.
    is_term: bool = False


def read_patterns(path: Path, labels: Sequence[str], encoding: str | None) -> list[Pattern]:
    """`labels` name a list's one label, or choose among those of a file that has its own."""
    source = Source(str(path), path, encoding)
    rows: Iterator[tuple[int, Pattern]]
    if is_workbook(source):
        rows = (row for sheet in sheet_sources(source, ignore) for row in _of_cells(enumerate(sheet_cells(sheet), 1)))
    elif (form := detect_format(source)) in (read_json_lines, read_json_stream):
        rows = _of_json(source, json_lines(source) if form is read_json_lines else json_elements(source))
    elif form is read_table and path.suffix.lower() == ".csv":
        rows = _of_cells(_csv_rows(source))
    else:
        rows = _of_cells((number, line.split("\t")) for number, line in read_lines(source))
    patterns = [_checked(pattern, f"{path}, line {line}", labels) for line, pattern in rows]
    if not patterns:
        raise InputError(f"{path} has no pattern or term.")
    own = list(dict.fromkeys(pattern.label for pattern in patterns))
    wanted = [pattern for pattern in patterns if not labels or pattern.label in labels]
    if not wanted:
        raise ConfigError(f"--labels: {path} has none of them. It has {some_names(own, 12)}.")
    return wanted


def _checked(pattern: Pattern, place: str, labels: Sequence[str]) -> Pattern:
    phrase = pattern.pattern if isinstance(pattern.pattern, str) else ""
    if is_undecodable(phrase):
        raise InputError(f"{place}: the file is not UTF-8. Name its encoding with --run.encoding.")
    if len(phrase) > _MAX_TERM_CHARACTERS:
        raise InputError(f"{place}: a term may have {_MAX_TERM_CHARACTERS} characters. Is this a list of terms?")
    if not pattern.label and len(labels) != 1:
        raise ConfigError(
            f"{place}: the term {phrase!r} has no label. Name the list's one label, as in --labels DISEASE, "
            "or give each term its own in a second column."
        )
    return pattern._replace(label=pattern.label or labels[0])


def _of_json(source: Source, elements: Iterator[tuple[int, str]]) -> Iterator[tuple[int, Pattern]]:
    for line, element in elements:
        value = parse_value(element, source, line)
        if isinstance(value, str):
            yield from _of_cells(iter([(line, [value])]), may_have_header=False)
            continue
        pattern = value.get("pattern") if isinstance(value, dict) else None
        if not pattern or not isinstance(pattern, str | list) or not isinstance(value.get("label", ""), str):
            problem = "it is not valid JSON" if isinstance(value, BadLine) else 'it needs a "label" and a "pattern"'
            raise InputError(f"{source.name}, line {line}: {problem}.\nA file of labelled texts goes to --train.")
        if isinstance(pattern, list) and (problems := validate_token_pattern(pattern)):
            raise InputError(f"{source.name}, line {line}: {brief(ValueError(problems[0]), 200)}")
        yield line, Pattern(value.get("label", ""), pattern)


def _csv_rows(source: Source) -> Iterator[tuple[int, list[str]]]:
    guess = guess_header(top_lines(source))
    for line, cells in table_rows(source, Header(0, guess.separator, [""] * len(guess.names), 0)):
        if cells is None:
            raise InputError(f"{source.name}, line {line}: the row's columns are out of place.")
        yield line, cells


def _of_cells(rows: Iterator[tuple[int, list[str]]], *, may_have_header: bool = True) -> Iterator[tuple[int, Pattern]]:
    """A term and perhaps its label, in that order unless a header names them."""
    term, label = 0, 1
    for line, cells in rows:
        names = [" ".join(cell.split()) for cell in cells]
        if not any(names):
            continue
        if may_have_header and (found := _column(names, _TERM_COLUMNS)) is not None:
            named = _column(names, _LABEL_COLUMNS)
            term, label = found, len(names) if named is None else named
        elif (padded := [*names, *[""] * (2 + term + label)])[term]:
            yield line, Pattern(padded[label], padded[term], is_term=True)
        may_have_header = False


def _column(names: list[str], wanted: Sequence[str]) -> int | None:
    return next((names.index(key) for name in wanted if (key := find_key(names, name)) is not None), None)

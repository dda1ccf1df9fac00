"""Noticing plain-text files that are not prose."""

import re
from collections.abc import Callable, Iterator, Sequence

from ...errors import bullets
from .records import Source
from .streams import open_text

_SAMPLE_CHARACTERS = 1 << 16
_TAG = re.compile(r"<[/?!]?[A-Za-z][^<>]*>")
# Scripts from Thai on include those that put no spaces between words.
_WORD = re.compile(r"[^\s\u0e00-\U0010ffff]{1,30}")
_MIN_WORD_LINES = 20


def _is_markup(line: str) -> bool:
    return bool(_TAG.match(line)) or 4 * sum(map(len, _TAG.findall(line))) > len(line)


def _is_numbers(line: str) -> bool:
    return sum(map(str.isdigit, line)) > sum(map(str.isalpha, line))


# Each kind, the test of a line, and the least number of lines to judge by.
_KINDS: list[tuple[str, Callable[[str], object], int]] = [
    ("XML or HTML", _is_markup, 1),
    ("numbers", _is_numbers, 3),
    ("columns", lambda line: line.count("\t") > 1, 3),
    ("a word on each line", _WORD.fullmatch, _MIN_WORD_LINES),
]


def non_prose_warning(sources: Sequence[Source]) -> str | None:
    """It names each file, of those read as plain text, in which most of the first lines are of another kind."""
    if not (found := [description for source in sources for description in _describe(source)]):
        return None
    return (
        f"Some files don't look like prose, and are trained on as they are:{bullets(found, shown=10)}\n"
        "Extract their text first, or leave them out by giving a glob."
    )


def _describe(source: Source) -> Iterator[str]:
    with open_text(source) as stream:
        lines = [line.strip() for line in stream.read(_SAMPLE_CHARACTERS).lstrip("\ufeff").split("\n", 300)[:300]]
    lines = [line for line in lines if line]
    for kind, is_of_kind, min_lines in _KINDS:
        matches = list(filter(is_of_kind, lines))
        # An XML file's text may lie on lines of its own.
        is_declared = is_of_kind is _is_markup and matches and lines[0].lower().startswith(("<?xml", "<!doctype"))
        if is_declared or (len(lines) >= min_lines and 2 * len(matches) > len(lines)):
            yield f"{source.name} has {kind}, such as {matches[len(matches) // 2][:80]!r}"
            return

"""A token on each line and a blank line after each sentence, as in CoNLL-2003."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from ...utils.encoding import is_undecodable
from .lines import paragraphs
from .records import BadLine, Record, Source
from .streams import read_lines

_DOCUMENT_START = "-DOCSTART-"
_COMMENT = re.compile(r"#\s*[\w.\- ]+\s=|#\s*(newdoc|newpar|id|begin|end)\b")
# An entity tag, a part of speech, or a placeholder.
_TAG = re.compile(r"[BILUES]-\S+|[A-Z][A-Z$]*|[^\w\s]+|_")
_SAMPLE_LINES = 2000
_MIN_ROWS = 8


def has_token_columns(lines: Sequence[str], *, is_conll: bool) -> bool:
    """By a file's first lines, the blank ones included. Little is asked of a file that `is_conll` by its name."""
    if next(filter(str.strip, lines), "").startswith(_DOCUMENT_START):
        return True
    rows = _rows(lines)
    if not rows:
        return False
    width, count = Counter(map(len, rows)).most_common(1)[0]
    if count < 0.9 * len(rows):
        return False
    if is_conll:
        return width < 10
    word = _word_column(rows)
    rows = [row for row in rows if len(row) == width]
    n_breaks = sum(not line.strip() for line in lines)
    if len(rows) < max(_MIN_ROWS, 2 * n_breaks) or not n_breaks or any(len(row[word].split()) > 2 for row in rows):
        return False
    if width == word + 1:
        # With no tags, the sign is that full stops stand alone.
        return 2 * sum(row[word] in (".", "!", "?", "。") for row in rows) >= n_breaks
    tags = ([row[column] for row in rows] for column in range(word + 1, width))
    return any(all(map(_TAG.fullmatch, column)) and any(map(str.isupper, column)) for column in tags)


def read_token_columns(source: Source) -> Iterator[Record]:
    """The tokens of each sentence."""
    word = _word_column(_rows(line for _, line in islice(read_lines(source), _SAMPLE_LINES)))
    for sentence in paragraphs(source):
        rows = [(number, _cells(line)) for number, line in sentence if _is_token(line)]
        if short := [number for number, cells in rows if len(cells) <= word]:
            yield BadLine("malformed_row", short[0])
        elif damaged := [number for number, cells in rows if is_undecodable(cells[word])]:
            yield BadLine("encoding", damaged[0])
        elif tokens := [cells[word] for _, cells in rows if cells[word]]:
            yield tokens


def _is_token(line: str) -> bool:
    return bool(line.strip()) and not line.startswith(_DOCUMENT_START) and not _COMMENT.match(line)


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.rstrip().split("\t")] if "\t" in line.strip() else line.split()


def _rows(lines: Iterable[str]) -> list[list[str]]:
    return [_cells(line) for line in lines if _is_token(line)]


def _word_column(rows: Sequence[list[str]]) -> int:
    """The second, if the first numbers the tokens."""
    return int(sum(len(row) > 1 and row[0].isdecimal() for row in rows) > 0.9 * len(rows))

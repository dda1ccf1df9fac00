"""fastText's lines, on which a word that starts with __label__ is a category."""

import re
from collections.abc import Iterator, Sequence

from ...data.readers.records import Source
from ...data.readers.streams import read_lines
from ...utils.encoding import is_undecodable
from ..context import Context
from ..records import Place, Record
from .answers import Answer, to_records

# Some files have a comma after it.
_LABEL = re.compile(r'(?<![^\s"])__label__([^\s,"]+)\s*,?')
# doccano writes its comments last, and quotes a line as a CSV cell.
_COMMENT = re.compile(r"\s__comment__.*")


def matches(lines: Sequence[str]) -> bool:
    return 2 * sum(bool(_LABEL.search(line)) for line in lines) > len(lines)


def read(source: Source, context: Context) -> tuple[str, Iterator[Record]]:
    return "fastText's lines", to_records(_answers(source, context), context)


def _answers(source: Source, context: Context) -> Iterator[Answer]:
    for number, line in read_lines(source):
        place, line = Place(source.name, number), line.strip()
        if line.startswith('"__label__') and line.endswith('"'):
            line = line[1:-1].replace('""', '"')
        if is_undecodable(line):
            context.problems.add("encoding", place)
        elif line:
            yield Answer(place, _LABEL.sub("", _COMMENT.sub("", line)), label=_LABEL.findall(line) or None)

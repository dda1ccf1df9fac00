"""Entity tags: a token on each line as in CoNLL-2003, or a sentence of `word|tag|iob` on each line.

spaCy's converters for these make up a tag "-", drop columns in silence and name no line, so only its functions on
tag sequences are used.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from spacy.tokens import Doc
from spacy.training import iob_to_biluo, tags_to_entities
from spacy.vocab import Vocab

from ..readers.records import Source
from ..readers.streams import UNDECODABLE, read_lines
from .problems import Problems
from .records import CharSpan, Labelled, Place

_TAG = re.compile(r"O|[BILUES]-\S.*", re.IGNORECASE)
_INLINE_TOKEN = re.compile(r"\S+\|(O|[BILUES]-\S+)", re.IGNORECASE)
_HEADER = re.compile(r"(tokens?|words?|text|form)\s.*\b(ner|tags?|labels?|iob|bio|entity|ner_tags?)\s*", re.IGNORECASE)
_MISSING = ("_", "-", "")
_BIOES_PREFIXES = {"E": "L", "S": "U"}
# A line's number and a token's columns.
Row = tuple[int, list[str]]


def looks_like_iob(lines: Sequence[str]) -> bool:
    rows = [_columns(line) for line in lines if not _HEADER.fullmatch(line)]
    return _is_inline(lines) or bool(_entity_columns(rows))


def read_iob(source: Source, vocab: Vocab, problems: Problems) -> Iterator[Labelled]:
    lines = list(read_lines(source))
    if _is_inline([line for _, line in lines if not line.startswith("#")][:200]):
        sentences = list(_inline_sentences(lines))
        word, tag, entity = 0, 1, 2
    else:
        sentences = list(_column_sentences(lines))
        word, tag, entity = _find_layout(sentences)
    for rows in sentences:
        if damaged := [number for number, cells in rows if UNDECODABLE in "".join(cells)]:
            problems.add("encoding", Place(source.name, damaged[0]))
            continue
        doc = Doc(
            vocab,
            words=[_cell(cells, word) or "_" for _, cells in rows],
            tags=["" if _cell(cells, tag) in _MISSING else cells[tag] for _, cells in rows],
            sent_starts=[index == 0 for index in range(len(rows))],
        )
        tags = [_entity_tag(cells, entity, Place(source.name, number), problems) for number, cells in rows]
        yield Labelled(Place(source.name, rows[0][0]), doc, spans=_spans(doc, tags))


def _columns(line: str) -> list[str]:
    return [cell.strip() for cell in re.split("\t+", line.strip())] if "\t" in line.strip() else line.split()


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if 0 <= column < len(cells) else ""


def _is_inline(lines: Sequence[str]) -> bool:
    tokens = [token for line in lines for token in line.split()]
    return 2 * sum(bool(_INLINE_TOKEN.fullmatch(token)) for token in tokens) > len(tokens)


def _inline_sentences(lines: Sequence[tuple[int, str]]) -> Iterator[list[Row]]:
    for number, line in lines:
        if line.strip() and not line.startswith("# "):
            # A word may have a bar in it.
            n_bars = max(1, min(2, *(token.count("|") or 2 for token in line.split())))
            tokens = [token.rsplit("|", n_bars) for token in line.split()]
            yield [(number, [cells[0], "", cells[1]] if len(cells) == 2 else cells) for cells in tokens]


def _column_sentences(lines: Sequence[tuple[int, str]]) -> Iterator[list[Row]]:
    first = next(number for number, line in lines if line.strip())
    rows = [
        (number, [] if line.startswith("-DOCSTART-") else _columns(line))
        for number, line in lines
        if not (number == first and _HEADER.fullmatch(line)) and not _is_comment(line)
    ]
    return (list(block) for has_cells, block in groupby(rows, key=lambda row: bool(row[1])) if has_cells)


def _is_comment(line: str) -> bool:
    """A hashtag is a token, and has a tag."""
    return line.startswith("#") and not _TAG.fullmatch(last := _columns(line)[-1]) and last not in _MISSING


def _entity_columns(rows: Sequence[list[str]]) -> list[int]:
    found = []
    for column in range(1, min(12, max(map(len, rows), default=0))):
        cells = [row[column] if column < len(row) else "?" for row in rows]
        if 2 * sum(bool(_TAG.fullmatch(cell)) for cell in cells) > sum(cell not in _MISSING for cell in cells):
            found.append(column)
    return found


def _find_layout(sentences: Sequence[list[Row]]) -> tuple[int, int, int]:
    """The columns of the word, the part-of-speech tag (or -1) and the entity tag."""
    rows = [cells for sentence in sentences for _, cells in sentence]
    candidates = _entity_columns(rows) or [1]
    n_numbered = sum(cells[0] == str(i) for sentence in sentences for i, (_, cells) in enumerate(sentence, start=1))
    word = int(2 * n_numbered > len(rows) and candidates[0] > 1)
    # CoNLL-2003 has chunks before its entities. GermEval, which numbers its tokens, has nested entities after them.
    entity = candidates[0] if word else candidates[-1]
    return word, word + 1 if word + 1 < candidates[0] else -1, entity


def _entity_tag(cells: list[str], column: int, place: Place, problems: Problems) -> str | None:
    tag = _cell(cells, column)
    if _TAG.fullmatch(tag):
        return _BIOES_PREFIXES.get(tag[0].upper(), tag[0].upper()) + tag[1:]
    if tag not in ("_", "-"):
        problems.add("bad_tag", place, repr(" ".join(cells)[:60]))
    return None


def _spans(doc: Doc, tags: list[str | None]) -> list[CharSpan]:
    # `iob_to_biluo` would run an entity on past its L or U.
    iob = [tag or "O" for tag in tags]
    for index in range(1, len(iob)):
        if iob[index - 1][0] in "LU" and iob[index][0] in "IL":
            iob[index] = {"I": "B", "L": "U"}[iob[index][0]] + iob[index][1:]
    found = tags_to_entities(iob_to_biluo(iob)) + [("", i, i) for i, tag in enumerate(tags) if tag is None]
    return [CharSpan(doc[first].idx, doc[last].idx + len(doc[last]), label) for label, first, last in found]

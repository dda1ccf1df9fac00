"""Entity tags: a token on each line as in CoNLL-2003, or a sentence of `word|tag|iob` on each line.

spaCy's converters for these make up a tag "-", drop columns in silence and name no line.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from ...data.readers.records import Source
from ...data.readers.streams import read_lines
from ...errors import InputError
from ...utils.encoding import is_undecodable
from ..context import Context
from ..docs import is_unspaced, sentence_doc
from ..names import numbered_names
from ..records import Place, Record
from ..tags import MISSING, are_entity_tags, tag_scheme, tagged_spans, with_position

_INLINE_TOKEN = re.compile(r"\S+([|/])(O|[BIMLEUS]-[^\s|/]+)", re.IGNORECASE)
_HEADER = re.compile(r"(tokens?|words?|text|form)\s.*\b(ner|tags?|labels?|iob|bio|entity|ner_tags?)\s*", re.IGNORECASE)
# One that names a column of sentences, or has commas, is a table's.
_TABLE_HEADER = re.compile(r"(.*[\t,;])?[ \"]*(words?|tokens?|text|form)[ \"]*[\t,;].*", re.IGNORECASE)
# A table's header may have a title above it.
_TITLE_LINES = 5
_COMMENT = re.compile(r"#\s*[\w.\-]+\s*=")
_CHUNKS = {"NP", "VP", "PP", "ADJP", "ADVP", "SBAR", "PRT", "CONJP", "INTJ", "LST", "UCP", "NC", "VC", "PC"}
_MAX_COLUMNS = 12
# A line's number and a token's columns.
Row = tuple[int, list[str]]


class _Layout(NamedTuple):
    word: int
    # Of the part of speech, or None.
    tag: int | None
    entity: int


def matches(lines: Sequence[str]) -> bool:
    """By a file's first lines that are not blank."""
    lines = [line for line in lines if not line.startswith("#")]
    if not lines or (any(map(_is_table_header, lines[:_TITLE_LINES])) and not _HEADER.fullmatch(lines[0])):
        return False
    if _inline_separator(lines):
        return True
    rows = _split([line for line in lines if not _HEADER.fullmatch(line)])
    n_phrases = sum(any(cell.count(" ") > 1 and not with_position(cell) for cell in row) for row in rows)
    if not rows or 10 * n_phrases > len(rows):
        return False
    width, count = Counter(map(len, rows)).most_common(1)[0]
    if not 1 < width <= _MAX_COLUMNS or 3 * count <= 2 * len(rows):
        return False
    if _HEADER.fullmatch(lines[0]):
        # It may be a table of short texts, with categories such as e-mail.
        return bool(_entity_columns(rows)) and any("O" in row for row in rows)
    return bool(_entity_columns(rows)) or _is_numbered(rows)


def _is_table_header(line: str) -> bool:
    """A token may be "text" or "words" too, but it has a tag."""
    cells = re.split(r"[\s,;\"]+", line.strip())
    has_tag = any(cell == "O" or with_position(cell) or cell.isdecimal() for cell in cells)
    return bool(_TABLE_HEADER.fullmatch(line)) and not has_tag


def read(source: Source, context: Context) -> tuple[str, Iterator[Record]]:
    lines = list(read_lines(source))
    sample = [line for _, line in lines[:2000] if line.strip() and not line.startswith("#")]
    if separator := _inline_separator(sample):
        sentences = list(_inline(lines, separator))
        return "tagged words, a sentence on each line", _records(sentences, _Layout(0, 1, 2), source, context)
    sentences = list(_sentences(lines))
    layout = _find_layout(sentences, source, context)
    if layout.word == 1 and layout.entity > 1:
        sentences = [each for sentence in sentences for each in _divided_by_ids(sentence)]
    return "a token and its entity tag on each line", _records(sentences, layout, source, context)


def _records(sentences: Sequence[list[Row]], layout: _Layout, source: Source, context: Context) -> Iterator[Record]:
    rows = [cells for sentence in sentences for _, cells in sentence]
    values = [value for cells in rows if (value := _cell(cells, layout.entity)) is not None]
    names = _tag_names(set(values), source, context)
    scheme = tag_scheme(names.get(value, value) for value in values)
    has_no_spaces = is_unspaced(_cell(cells, layout.word) or "" for cells in rows)
    for sentence in sentences:
        places = [Place(source.name, number) for number, _ in sentence]
        if damaged := [number for number, cells in sentence if is_undecodable("".join(cells))]:
            context.problems.add("encoding", Place(source.name, damaged[0]))
            continue
        words, tags, entities = ([_cell(cells, column) for _, cells in sentence] for column in layout)
        tags = ["" if tag in (*MISSING, None, "-X-") else tag for tag in tags]
        doc = sentence_doc(context.nlp.vocab, [word or "_" for word in words], is_unspaced=has_no_spaces, tags=tags)
        entities = [value and names.get(value, value) for value in entities]
        yield Record(places[0], doc.text, doc, tagged_spans(doc, entities, scheme, places, context.problems))


def _tag_names(values: set[str], source: Source, context: Context) -> dict[str, str]:
    if not (numbers := values.difference(MISSING)) or not all(map(str.isdecimal, numbers)):
        return {}
    if not context.run.labels:
        raise InputError(
            f"{source.name} has numbers for its tokens' tags, and no names for them.\n"
            "Give the names in order with --labels, as in --labels O,B-PER,I-PER."
        )
    return numbered_names(numbers, context.run.labels, source.name)


def _split(lines: Sequence[str]) -> list[list[str]]:
    """Each line's columns. Label Studio puts spaces between them, and leaves those in a tag such as B-Start Date."""
    plain = [line for line in lines if line.strip() and not line.startswith("#")]
    has_commas = 2 * sum(len(line.split()) == 1 and "," in line for line in plain) > len(plain)
    rows = [_columns(line, has_commas) for line in lines]
    widths = Counter(len(row) for row in rows if row[-1:] == ["O"] and "-DOCSTART-" not in row)
    last = widths.most_common(1)[0][0] - 1 if widths else 0
    for row, line in zip(rows, lines, strict=True):
        if 0 < last < len(row) - 1 and "\t" not in line and with_position(row[last]) and not are_entity_tags(row[-1:]):
            row[last:] = [" ".join(row[last:])]
    return rows


def _columns(line: str, has_commas: bool) -> list[str]:
    if has_commas:
        word, _, tag = line.strip().rpartition(",")
        word = word[1:-1].replace('""', '"') if len(word) > 2 and word[0] == word[-1] == '"' else word
        return [word, tag] if word or tag else []
    return [cell.strip() for cell in re.split("\t+", line.strip())] if "\t" in line.strip() else line.split()


def _cell(cells: list[str], column: int | None) -> str | None:
    return cells[column] if column is not None and column < len(cells) else None


def _inline_separator(lines: Sequence[str]) -> str | None:
    tokens = [token for line in lines for token in line.split()]
    found = Counter(match[1] for token in tokens if len(token) < 1000 and (match := _INLINE_TOKEN.fullmatch(token)))
    return found.most_common(1)[0][0] if 2 * found.total() > len(tokens) else None


def _inline(lines: Sequence[tuple[int, str]], separator: str) -> Iterator[list[Row]]:
    for number, line in lines:
        if line.strip() and not line.startswith("# "):
            # A word may have the separator in it.
            n_splits = max(1, min(2, *(token.count(separator) or 2 for token in line.split())))
            tokens = [token.rsplit(separator, n_splits if separator == "|" else 1) for token in line.split()]
            yield [(number, [cells[0], "", cells[1]] if len(cells) == 2 else cells) for cells in tokens]


def _sentences(lines: Sequence[tuple[int, str]]) -> Iterator[list[Row]]:
    first = next(number for number, line in lines if line.strip())
    rows = [(*line, cells) for line, cells in zip(lines, _split([line for _, line in lines]), strict=True)]
    plain = [cells for _, line, cells in rows if cells and not line.startswith("#")]
    width = Counter(map(len, plain)).most_common(1)[0][0]
    tags = {cells[-1] for cells in plain}

    def is_comment(line: str, cells: list[str]) -> bool:
        """A hashtag is a token, and has a tag."""
        is_token = len(cells) == width and (cells[-1] in tags or cells[-1] in MISSING or are_entity_tags(cells[-1:]))
        return line.startswith("#") and (not is_token or bool(_COMMENT.match(line)))

    def is_space(line: str, cells: list[str]) -> bool:
        """Its line has only the tag."""
        return width > 1 and len(cells) == 1 and (cells == ["O"] or (line[0].isspace() and are_entity_tags(cells)))

    kept = [
        (number, [] if "-DOCSTART-" in cells[:2] else cells)
        for number, line, cells in rows
        if not ((number == first and _HEADER.fullmatch(line)) or is_comment(line, cells) or is_space(line, cells))
    ]
    return (list(block) for has_cells, block in groupby(kept, key=lambda row: bool(row[1])) if has_cells)


def _entity_columns(rows: Sequence[list[str]]) -> list[int]:
    found = []
    for column in range(min(_MAX_COLUMNS, max(map(len, rows), default=0))):
        cells = [row[column] if column < len(row) else "?" for row in rows]
        if are_entity_tags(cells):
            found.append(column)
    # The tag comes first in a few corpora, whose words are then all else.
    return [column for column in found if column] or found


def _is_numbered(rows: Sequence[list[str]]) -> bool:
    """Whether the last column has a few numbers for tags, most of them 0."""
    counts = Counter(row[-1] for row in rows)
    has_words = 2 * sum(any(map(str.isalpha, row[0])) and " " not in row[0] for row in rows) > len(rows)
    return has_words and all(map(str.isdecimal, counts)) and 2 * counts["0"] > len(rows) > 20


def _find_layout(sentences: Sequence[list[Row]], source: Source, context: Context) -> _Layout:
    rows = [cells for sentence in sentences for _, cells in sentence]
    candidates = _entity_columns(rows) or [len(rows[0]) - 1]
    if candidates == [0]:
        return _Layout(1, None, 0)
    # The first column may number the tokens, or name their sentence.
    pairs = [(a[0], b[0]) for sentence in sentences for (_, a), (_, b) in pairwise(sentence)]
    n_ids = sum(
        a == b or (a.isdecimal() and b.isdecimal() and len(a + b) < 30 and int(a) + 1 == int(b)) for a, b in pairs
    )
    word = int(2 * n_ids > len(pairs) and candidates[0] > 1)
    tag = next((each for each in range(word + 1, candidates[0]) if _may_be_tags(rows, word, each)), None)
    if (named := context.run.label_field or "").isdecimal() and int(named) - 1 in candidates:
        return _Layout(word, tag, int(named) - 1)
    types = {}
    for column in candidates:
        values = [cells[column] for cells in rows if column < len(cells)]
        scheme = tag_scheme(values)
        types[column] = Counter(scheme[value].label for value in values if value in scheme and scheme[value].label)
    # CoNLL-2003 has chunks before its entities.
    candidates = [each for each in candidates if not types[each].keys() <= _CHUNKS] or candidates[-1:]
    # GermEval, which numbers its tokens, has the few nested entities after the others.
    is_nested = word and all(2 * types[each].total() < types[candidates[0]].total() for each in candidates[1:])
    entity = candidates[0] if is_nested else candidates[-1]
    for other in (each for each in candidates if each != entity):
        if not is_nested and types[other].keys() & types[entity].keys():
            raise InputError(
                f"{source.name} has entity tags in both column {other + 1} and column {entity + 1}.\n"
                f"Give the number of the one to learn, as in --run.label_field {other + 1}."
            )
        context.problems.add_once("unread", Place(source.name), f"column {other + 1} (see --run.label_field)")
    return _Layout(word, tag, entity)


def _may_be_tags(rows: Sequence[list[str]], word: int, column: int) -> bool:
    """Offsets and lemmas are no parts of speech."""
    pairs = [(row[word].lower(), row[column].lower()) for row in rows if column < len(row) and row[word].isalpha()]
    return 2 * sum(cell.isdecimal() or cell[:2] == text[:2] for text, cell in pairs) <= len(pairs)


def _divided_by_ids(rows: list[Row]) -> Iterator[list[Row]]:
    """For a file with no blank lines: where the sentence's name changes, or the token's number starts again."""
    ids = [cells[0] for _, cells in rows]
    are_names = 2 * sum(a == b for a, b in pairwise(ids)) >= len(ids) - 1
    starts = [i for i in range(1, len(ids)) if (ids[i] != ids[i - 1] if are_names else ids[i] == ids[0])]
    return (rows[start:end] for start, end in pairwise([0, *starts, len(rows)]))

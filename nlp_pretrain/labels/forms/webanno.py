"""WebAnno TSV 3, as INCEpTION and WebAnno export it. One feature of one span layer is read."""

import re
from collections.abc import Iterator, Sequence

from ...data.readers.lines import paragraphs
from ...data.readers.records import Source
from ...errors import InputError, some_names
from ...utils.encoding import is_undecodable
from ..context import Context
from ..names import label_name
from ..offsets import from_utf16
from ..records import CharSpan, Place, Record

_TOKEN = re.compile(r"[0-9]+-[0-9]+(?:\.[0-9]+)?\t([0-9]{1,9})-([0-9]{1,9})\t[^\t]*\t?(.*)")
_VALUE = re.compile(r"((?:\\.|[^\\|\[])+)(?:\[([0-9]+)])?")
_ESCAPE = re.compile(r"\\(.)")
# Layers with a value on every token, which are not spans.
_TOKEN_LAYERS = ("POS", "Lemma", "Stem", "MorphologicalFeatures", "Token", "SurfaceForm")
_NOT_LABELS = ("identifier",)
Lines = Sequence[tuple[int, str]]


def matches(lines: Sequence[str]) -> bool:
    return bool(lines) and lines[0].startswith("#FORMAT=WebAnno TSV 3")


def read(source: Source, context: Context) -> tuple[str, Iterator[Record]]:
    blocks = list(paragraphs(source))
    columns = []
    for _, line in blocks[0]:
        if line.startswith(("#T_SP=", "#T_CH=", "#T_RL=")):
            layer, *features = line.strip().partition("=")[2].split("|")
            columns += [(line[3:5], layer.rpartition(".")[2], feature) for feature in features or [""]]
    rows = [match[3].split("\t") for block in blocks for _, line in block if (match := _TOKEN.fullmatch(line))]
    chosen = _choose(columns, rows, source, context)
    records = (_sentence(block, chosen, columns, source, context) for block in blocks)
    return "WebAnno TSV 3", filter(None, records)


def _choose(
    columns: Sequence[tuple[str, str, str]], rows: Sequence[list[str]], source: Source, context: Context
) -> int | None:
    """The column with the labels. It is None in a document where nothing was marked, which has no columns."""

    def values(index: int) -> set[str]:
        return {match[1] for row in rows if index < len(row) for match in _VALUE.finditer(row[index])} - {"_"}

    used = [index for index in range(len(columns)) if values(index)]
    spans = [
        i
        for i in used
        if columns[i][0] == "SP" and columns[i][1] not in _TOKEN_LAYERS and columns[i][2] not in _NOT_LABELS
    ]
    found = [i for i in spans if values(i) != {"*"}] or spans[:1]
    if named := [i for i in spans if context.run.label_field in (*columns[i][1:], ".".join(columns[i][1:]))]:
        context.has_label_field, found = True, [i for i in named if i in found] or named
    elif entities := [i for i in found if columns[i][1:] == ("NamedEntity", "value")]:
        found = entities
    if len(found) > 1:
        raise InputError(
            f"{source.name} has labels under each of {some_names(['.'.join(columns[i][1:]) for i in found])}.\n"
            "Name the one to learn with --run.label_field."
        )
    for layer in dict.fromkeys(columns[i][1] for i in used if not found or columns[i][1] != columns[found[0]][1]):
        context.problems.add_once("unread", Place(source.name), f"the layer {layer}")
    return found[0] if found else None


def _sentence(
    lines: Lines, column: int | None, columns: Sequence[tuple[str, str, str]], source: Source, context: Context
) -> Record | None:
    texts = [_unescaped(line.removeprefix("#Text=")) for _, line in lines if line.startswith("#Text=")]
    rows = [(number, _TOKEN.fullmatch(line)) for number, line in lines if not line.startswith("#")]
    if not rows:
        return None
    place = Place(source.name, lines[0][0])
    if any(is_undecodable(line) for _, line in lines):
        context.problems.add("encoding", place)
        return None
    tokens = [match for _, match in rows if match]
    if len(tokens) < len(rows) or not texts:
        context.problems.add(
            "malformed_row", Place(source.name, next((n for n, match in rows if not match), place.number))
        )
        return None
    origin = int(tokens[0][1])
    # The tokens of one span share its number.
    spans: dict[object, CharSpan] = {}
    for index, token in enumerate(tokens):
        start, end = int(token[1]) - origin, int(token[2]) - origin
        cells = token[3].split("\t")
        for value in _VALUE.finditer(cells[column]) if column is not None and column < len(cells) else ():
            if value[1] != "_":
                label = _label(value[1], columns[column or 0])
                earlier = spans.get(key := value[2] or (index, label), CharSpan(start, end, label))
                spans[key] = CharSpan(min(start, earlier.start), max(end, earlier.end), label)
    text = "\n".join(texts)
    return Record(place, text, spans=from_utf16(text, list(spans.values())))


def _label(value: str, column: tuple[str, str, str]) -> str:
    """A span whose feature is unset is not annotated, unless its layer has none, and is the label itself."""
    return label_name(_unescaped(value)[:1000]) if value != "*" else "" if column[2] else column[1]


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda match: {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}.get(match[1], match[1]), text)

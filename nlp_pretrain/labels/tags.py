"""Entity tags in any scheme: IOB1, IOB2, IOE, IO, BILUO, BIOES, BMES and BMEWO, as prefixes or suffixes.

spaCy's functions know only IOB and BILUO, and take quadratic time.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from spacy.tokens import Doc

from .problems import Problems
from .records import CharSpan, Place

MISSING = ("_", "-", "")
# For tags that name no type, such as B, I and O.
_UNTYPED = "ENTITY"
_PREFIXED = re.compile(r"([BIMLEUSW])-(\S.*)|((?-i:[BIMLEUSW]))_(\S.*)", re.IGNORECASE)
_SUFFIXED = re.compile(r"(\S.*)[-_]([BIMLEUS])")
_POSITIONS = {"M": "I", "E": "L", "S": "U", "W": "U"}
_OUTSIDE = ("O", "o")


class Tag(NamedTuple):
    # B, I, L, U or O.
    position: str
    label: str = ""


def are_entity_tags(values: Iterable[str]) -> bool:
    """Whether most are O or have a position, or O is the commonest of a few bare types."""
    counts = Counter(value for value in values if value not in MISSING)
    n_valid = sum(count for value, count in counts.items() if value in _OUTSIDE or with_position(value))
    return 2 * n_valid > counts.total() or (0 < len(counts) <= 50 and counts.most_common(1)[0][0] == "O")


def tag_scheme(values: Iterable[str]) -> dict[str, Tag]:
    """What each valid tag of a file means. A bare type is valid unless most of the tags have a position."""
    counts = Counter(value for value in values if value not in MISSING)
    outside = {value: Tag("O") for value in counts if value in _OUTSIDE or value == "0"}
    scheme = {value: tag for value in counts if (tag := with_position(value))}
    others = [value for value in counts if value not in scheme and value not in outside]
    if sum(counts[value] for value in others) <= sum(counts[value] for value in scheme):
        return outside | scheme
    if "B" in others and set(others) <= set("BIMLEUS"):
        return outside | scheme | {value: Tag(_POSITIONS.get(value, value), _UNTYPED) for value in others}
    return outside | {value: Tag("I", value) for value in (*scheme, *others)}


def with_position(value: str) -> Tag | None:
    if match := _PREFIXED.fullmatch(value):
        position, label = (match[1] or match[3]).upper(), match[2] or match[4]
    elif match := _SUFFIXED.fullmatch(value):
        label, position = match.groups()
    else:
        return None
    return Tag(_POSITIONS.get(position, position), label)


def token_spans(tags: Sequence[Tag | None]) -> list[tuple[int, int, str]]:
    """Each entity's first and last token and its label. A token with no tag is a span with no label."""
    spans: list[tuple[int, int, str]] = []
    is_open = False
    for index, tag in enumerate(tags):
        if tag is None:
            spans.append((index, index, ""))
        elif is_open and tag.position in "IL" and tag.label == spans[-1][2]:
            spans[-1] = (spans[-1][0], index, tag.label)
        elif tag.position != "O":
            spans.append((index, index, tag.label))
        is_open = tag is not None and tag.position in "BI"
    return spans


def char_spans(doc: Doc, spans: Iterable[tuple[int, int, str]]) -> list[CharSpan]:
    return [CharSpan(doc[first].idx, doc[last].idx + len(doc[last]), label) for first, last, label in spans]


def tagged_spans(
    doc: Doc, values: Sequence[str | None], scheme: dict[str, Tag], places: Sequence[Place], problems: Problems
) -> list[CharSpan]:
    """From a tag for each token. None stands for one that its line lacks."""
    for token, value, place in zip(doc, values, places, strict=True):
        if value not in scheme and value not in MISSING:
            problems.add("bad_tag", place, repr(f"{token.text} {value or ''}".strip()[:60]))
    return char_spans(doc, token_spans([scheme.get(value or "") for value in values]))

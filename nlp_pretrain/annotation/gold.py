"""A text's annotation as plain lists, on the tokens that the pipeline's own tokenizer makes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Parse:
    """A projective parse. An item is None where it is unknown."""

    heads: Sequence[int | None]
    labels: Sequence[str | None]
    sentence_starts: Sequence[bool | None]


@dataclass
class Gold:
    """What the components learn from a text. It lacks the kinds that the text is not annotated with."""

    words: list[str]
    # TAG, POS, MORPH, LEMMA and SENT_START, as `Example.get_aligned` gives them: None where tokens don't align.
    columns: dict[str, Sequence[Any]] = field(default_factory=dict)
    parse: Parse | None = None
    # BILUO tags, and None where the tag is unknown.
    entities: Sequence[str | None] | None = None
    spans: dict[str, list[tuple[int, int, str]]] = field(default_factory=dict)
    cats: dict[str, float] = field(default_factory=dict)

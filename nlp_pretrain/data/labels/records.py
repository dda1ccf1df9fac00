"""What the readers of label files yield."""

from dataclasses import dataclass, field
from typing import NamedTuple

from spacy.tokens import Doc


@dataclass(frozen=True)
class Place:
    file: str
    # 0 stands for the whole file.
    number: int = 0
    unit: str = "line"

    def __str__(self) -> str:
        return f"{self.file}, {self.unit} {self.number}" if self.number else self.file


class CharSpan(NamedTuple):
    """Offsets in `doc.text`. An empty label marks tokens that are not annotated."""

    start: int
    end: int
    label: str


@dataclass
class Labelled:
    """A Doc, with the spans and categories that are set on it once all files are read."""

    place: Place
    doc: Doc
    # None if spans are not annotated. An empty list says that there are none.
    spans: list[CharSpan] | None = None
    # False after a yes-or-no question about one span, which says nothing of the other tokens.
    has_all_spans: bool = True
    cats: dict[str, float] = field(default_factory=dict)
    # Whether the categories that it doesn't name are negative, and not missing.
    has_all_cats: bool = False
    # A JSON object or a table's row. Those with the same text are merged.
    is_answer: bool = False
    # Whether it was merged from answers that each chose one category, but not the same one.
    is_disputed: bool = False
    # Whether labels were taken from it, and the user was told.
    is_reported: bool = False

    @property
    def positives(self) -> list[str]:
        return [name for name, value in self.cats.items() if value > 0.5]

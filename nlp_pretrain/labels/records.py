"""What the readers of label files are given, and what they yield."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from spacy.tokens import Doc

Split = Literal["train", "dev", "test"]


@dataclass(frozen=True)
class Place:
    file: str
    # 0 stands for the whole file.
    number: int = 0
    unit: str = "line"

    def __str__(self) -> str:
        return f"{self.file}, {self.unit} {self.number}" if self.number else self.file


class CharSpan(NamedTuple):
    """Offsets in a record's text. An empty label marks tokens that are not annotated."""

    start: int
    end: int
    label: str
    # The text that the file says the span covers.
    quote: str | None = None


class BadRecordError(Exception):
    """It says what is wrong with the record."""


@dataclass
class Record:
    """A text with its labels. Spans and categories are set on its Doc once all files are read."""

    place: Place
    text: str
    # The file's own tokens, with whatever it annotates on them.
    tokens: Doc | None = None
    # None if spans are not annotated. An empty list says that there are none.
    spans: list[CharSpan] | None = None
    # False after a yes-or-no question about one span, which says nothing of the other tokens.
    has_all_spans: bool = True
    cats: dict[str, float] = field(default_factory=dict)
    # Whether the categories that it doesn't name are negative, and not missing.
    has_all_cats: bool = False
    # Whether its category is one string, which may join several names or stand for a missing value.
    is_cell: bool = False
    # Whether its list of categories is empty, in a tool that exports that for a text which nobody has looked at too.
    is_blank: bool = False
    # A JSON object or a table's row. Those with the same text are merged.
    is_answer: bool = False
    is_model_labelled: bool = False
    annotator: str = ""
    # In seconds since the epoch.
    time: float | None = None
    split: Split | None = None
    # Whether it was merged from answers that each chose one category, but not the same one.
    is_disputed: bool = False
    # Whether labels were taken from it, and the user was told.
    is_reported: bool = False
    doc: Doc = field(init=False, repr=False)

    @property
    def positives(self) -> list[str]:
        return [name for name, value in self.cats.items() if value > 0.5]

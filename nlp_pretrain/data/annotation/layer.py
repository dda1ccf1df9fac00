"""The kinds of annotation that spaCy's trainable components predict."""

from dataclasses import dataclass
from typing import Literal

from spacy.tokens import Doc

# Named by the stock factory that predicts it.
Kind = Literal[
    "tagger",
    "morphologizer",
    "trainable_lemmatizer",
    "senter",
    "parser",
    "ner",
    "spancat",
    "textcat",
    "textcat_multilabel",
]
_ATTRIBUTES = {
    "tagger": ("TAG",),
    "morphologizer": ("POS", "MORPH"),
    "trainable_lemmatizer": ("LEMMA",),
    "senter": ("SENT_START",),
    "parser": ("DEP",),
    "ner": ("ENT_IOB",),
}


@dataclass(frozen=True)
class Layer:
    """One component's layer of annotation."""

    kind: Kind
    # A spancat's key in `doc.spans`.
    spans_key: str = ""
    # A text classifier's keys in `doc.cats`. Empty means all of them.
    categories: tuple[str, ...] = ()

    @property
    def is_classifier(self) -> bool:
        return self.kind in ("textcat", "textcat_multilabel")

    @property
    def splits_sentences(self) -> bool:
        return self.kind in ("senter", "parser")

    def is_in(self, doc: Doc) -> bool:
        """Whether any of the Doc is annotated with it."""
        if self.is_classifier:
            return any(name in doc.cats for name in self.categories or doc.cats)
        if self.kind == "spancat":
            return self.spans_key in doc.spans
        return any(doc.has_annotation(attribute) for attribute in _ATTRIBUTES[self.kind])

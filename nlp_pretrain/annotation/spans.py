"""Spans that may overlap, under a key of `doc.spans`."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any

from spacy.pipeline import SpanCategorizer
from spacy.tokens import Doc, Span
from spacy.training import Example

from .gold import Gold
from .kind import Kind
from .store import AnnotatedText

DEFAULT_SPANS_KEY = "sc"


class Spans(Kind):
    factory, component, assigns = "spancat", SpanCategorizer, "doc.spans"
    noun = "spans"
    has_chosen_labels = True

    @classmethod
    def of(cls, pipe: Any) -> Kind:
        return cls(spans_key=pipe.key)

    @property
    def description(self) -> str:
        return f"spans under {self.spans_key!r}"

    def is_in(self, doc: Doc) -> bool:
        return self.spans_key in doc.spans

    def labelled(self, doc: Doc) -> Iterator[tuple[Hashable, str]]:
        return (((span.start_char, span.end_char), span.label_) for span in doc.spans.get(self.spans_key, ()))

    def relabel(self, doc: Doc, names: Mapping[str, str]) -> None:
        if self.is_in(doc):
            found = ((span.start, span.end, names.get(span.label_, span.label_)) for span in doc.spans[self.spans_key])
            doc.spans[self.spans_key] = [Span(doc, *each) for each in dict.fromkeys(found) if each[2]]

    def take_labels(self, doc: Doc, other: Doc, labels: Collection[str]) -> None:
        kept = [span for span in doc.spans.get(self.spans_key, ()) if span.label_ not in labels]
        added = [span for span in other.spans.get(self.spans_key, ()) if span.label_ in labels]
        doc.spans[self.spans_key] = kept + [Span(doc, span.start, span.end, span.label_) for span in added]

    def store(self, doc: Doc, text: AnnotatedText) -> None:
        text.spans[self.spans_key] = [(span.start, span.end, span.label_) for span in doc.spans.get(self.spans_key, ())]

    def align(self, example: Example, gold: Gold) -> None:
        spans = example.get_aligned_spans_y2x(example.reference.spans[self.spans_key], allow_overlap=True)
        gold.spans[self.spans_key] = [(span.start, span.end, span.label_) for span in spans]

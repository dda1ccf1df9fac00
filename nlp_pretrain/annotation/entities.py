"""Named entities: spans that don't overlap."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence

from spacy.pipeline import EntityRecognizer
from spacy.tokens import Doc, Span
from spacy.training import Example

from .docs import IOB_BEGIN, IOB_INSIDE, IOB_OUTSIDE
from .gold import Gold
from .kind import Kind


class Entities(Kind):
    factory, component, assigns = "ner", EntityRecognizer, "doc.ents"
    noun = "entities"
    attributes = ("ENT_IOB", "ENT_TYPE")
    has_chosen_labels = True

    def labelled(self, doc: Doc) -> Iterator[tuple[Hashable, str]]:
        return (((span.start_char, span.end_char), span.label_) for span in doc.ents)

    def relabel(self, doc: Doc, names: Mapping[str, str]) -> None:
        spans = [Span(doc, span.start, span.end, names[span.label_]) for span in doc.ents if span.label_ in names]
        outside = [span for span in spans if not span.label]
        doc.set_ents([span for span in spans if span.label], outside=outside, default="unmodified")

    def take_labels(self, doc: Doc, other: Doc, labels: Collection[str]) -> None:
        """Only those that overlap none of the Doc's other entities."""
        kept = [span for span in doc.ents if span.label_ not in labels]
        taken = {token.i for span in kept for token in span}
        added = [
            Span(doc, span.start, span.end, span.label_)
            for span in other.ents
            if span.label_ in labels and taken.isdisjoint(range(span.start, span.end))
        ]
        outside = [doc[span.start : span.end] for span in doc.ents if span.label_ in labels]
        doc.set_ents([], outside=outside, default="unmodified")
        doc.set_ents(added, default="unmodified")

    @classmethod
    def read_columns(cls, gold: Gold) -> bool:
        if any(gold.columns.get("ENT_IOB", ())):
            gold.entities = _biluo(gold.columns["ENT_IOB"], gold.columns["ENT_TYPE"], gold.words)
        return True

    def align(self, example: Example, gold: Gold) -> None:
        gold.entities = [None if tag == "-" else tag for tag in example.get_aligned_ner()]


def _biluo(iob: Sequence[int], types: Sequence[str], words: Sequence[str]) -> list[str | None]:
    tags: list[str | None] = []
    for tag, following, label, word in zip(iob, [*iob[1:], IOB_OUTSIDE], types, words, strict=True):
        if label and tag in (IOB_BEGIN, IOB_INSIDE):
            continuing, ending = "BU" if tag == IOB_BEGIN else "IL"
            tags.append(f"{continuing if following == IOB_INSIDE else ending}-{label}")
        else:
            tags.append("O" if tag == IOB_OUTSIDE or word.isspace() else None)
    return tags

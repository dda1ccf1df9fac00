"""spaCy's metrics for entities, span groups and sentences. Tests hold them to spaCy's own."""

from collections.abc import Iterable

from spacy.tokens import Span
from spacy.training import Example

from .counts import Counts, GroupedTexts, Item, Items, Metrics


def score_entities(texts: GroupedTexts) -> Metrics:
    return _by_type("ents", Counts(texts.where(lambda each: each.reference.has_annotation("ENT_IOB")), _entities))


def score_span_group(key: str, texts: GroupedTexts, *, allow_overlap: bool) -> Metrics:
    def spans(example: Example) -> Items:
        predicted = example.get_aligned_spans_x2y(example.predicted.spans.get(key, []), allow_overlap)
        return _items(example.reference.spans[key]), _items(predicted)

    return _by_type(f"spans_{key}", Counts(texts.where(lambda each: key in each.reference.spans), spans))


def score_sentences(texts: GroupedTexts) -> Metrics:
    texts = texts.where(lambda each: each.reference.has_annotation("SENT_START"))
    # spaCy takes any text of one token to be annotated.
    if all(len(example.reference) <= 1 for example in texts.examples):
        return {}
    return Counts(texts, _sentences).micro("sents_")


def in_reference(example: Example, span: Span) -> Span:
    """The reference's tokens that a predicted span touches."""
    indices = example.alignment.x2y[span.start : span.end]
    return example.reference[indices[0] : indices[-1] + 1] if len(indices) else example.reference[:0]


def _entities(example: Example) -> Items:
    """A prediction that touches a token with no annotation is neither right nor wrong."""
    pairs = ((span.label_, in_reference(example, span)) for span in example.predicted.ents)
    predicted = [(label, span.start, span.end) for label, span in pairs if span and all(each.ent_iob for each in span)]
    return _items(example.reference.ents), predicted


def _sentences(example: Example) -> Items:
    predicted = example.predicted.sents if example.predicted.has_annotation("SENT_START") else []
    return _items(example.reference.sents), _items(example.get_aligned_spans_x2y(predicted))


def _items(spans: Iterable[Span]) -> set[Item]:
    return {(span.label_, span.start, span.end) for span in spans}


def _by_type(name: str, counts: Counts) -> Metrics:
    return {**counts.micro(f"{name}_"), f"{name}_per_type": counts.table()} if counts.occurs() else {}

"""The development texts that the report shows, and their annotations as JSON."""

from collections.abc import Collection, Sequence

from spacy.tokens import Doc
from spacy.training import Example

from .results import Annotations

_COUNT = 3
_READABLE_LENGTHS = range(6, 17)
_MAX_TOKENS = 60


def choose_examples(examples: Sequence[Example]) -> list[int]:
    """The first that are short and have spans, if any do. No prediction has a say, so they flatter no pipeline."""

    def rank(index: int) -> tuple[bool, bool]:
        doc = examples[index].reference
        return not (doc.ents or any(doc.spans.values())), len(doc) not in _READABLE_LENGTHS

    return sorted(sorted(range(len(examples)), key=rank)[:_COUNT])


def annotations(doc: Doc, metrics: Collection[str]) -> Annotations:
    """Of the kinds that these metrics score, for the Doc's first tokens."""

    def is_scored(*prefixes: str) -> bool:
        return any(metric.startswith(prefixes) for metric in metrics)

    tokens = doc[:_MAX_TOKENS]
    shown: Annotations = {"words": [token.text for token in tokens], "spaces": [bool(t.whitespace_) for t in tokens]}
    if is_scored("tag_", "pos_", "morph_", "dep_"):
        shown["tags"] = [token.tag_ if is_scored("tag_") else token.pos_ * is_scored("pos_") for token in tokens]
    if is_scored("dep_"):
        arcs = (token for token in tokens if token.dep_ and token.head.i != token.i and token.head.i < len(tokens))
        shown["arcs"] = [[token.head.i, token.i, token.dep_] for token in arcs]
    groups = [group for key, group in doc.spans.items() if is_scored(f"spans_{key}_")]
    for key, prefix, spans in [("ents", "ents_", doc.ents), ("spans", "spans_", [s for each in groups for s in each])]:
        if is_scored(prefix):
            shown[key] = [[span.start, span.end, span.label_] for span in spans if span.end <= len(tokens)]
    if is_scored("cats_"):
        shown["cats"] = {label: round(float(value), 3) for label, value in doc.cats.items()}
    return shown

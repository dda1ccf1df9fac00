"""A pipeline's errors on labelled texts, one by one, for a person to read."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import TypedDict

from spacy.tokens import Doc, Span, Token
from spacy.training import Example

from ..annotation import Kind
from .categories import Classifier
from .spans import in_reference

_MAX_ERRORS = 500
_MAX_CONFUSIONS = 15
# In characters.
_CONTEXT = 90
_MAX_TEXT = 500


class Error(TypedDict):
    # "cats", "ents", "spans_KEY", "tag", "pos" or "dep".
    kind: str
    # The labels, which are None for no label. They are equal where a span's bounds or a token's head are wrong.
    expected: str | None
    predicted: str | None
    # What else is wrong, such as the predicted span's text.
    detail: str
    # The text. For a category, nothing is marked.
    before: str
    marked: str
    after: str


class Confusion(TypedDict):
    kind: str
    expected: str | None
    predicted: str | None
    count: int


class Errors(TypedDict):
    texts: int
    count: int
    confusions: list[Confusion]
    # If there are too many, each expected label has an equal share.
    errors: list[Error]


def find_errors(examples: Sequence[Example], kinds: Iterable[Kind], classifiers: Iterable[Classifier]) -> Errors:
    found: list[Error] = []
    for classifier in classifiers:
        found += (error for example in examples for error in _of_categories(example, classifier))
    for kind in dict.fromkeys(kinds):
        if finder := _FINDERS.get(kind.factory):
            found += (error for each in examples if kind.is_in(each.reference) for error in finder(each, kind))
    counts = Counter((error["kind"], error["expected"], error["predicted"]) for error in found)
    by_label: dict[object, list[Error]] = {}
    for error in found:
        by_label.setdefault((error["kind"], error["expected"] or error["predicted"]), []).append(error)
    return Errors(
        texts=len(examples),
        count=len(found),
        confusions=[
            Confusion(kind=kind, expected=expected, predicted=predicted, count=count)
            for (kind, expected, predicted), count in counts.most_common(_MAX_CONFUSIONS)
        ],
        errors=list(islice(filter(None, chain(*zip_longest(*by_label.values()))), _MAX_ERRORS)),
    )


def _of_categories(example: Example, classifier: Classifier) -> Iterator[Error]:
    truth, predicted = classifier.truth(example), classifier.predicted(example.predicted)
    missed = [name for name, is_in in truth.items() if is_in and name not in predicted]
    extra = [name for name in predicted if truth.get(name) is False]
    for expected, found in zip_longest(missed, extra):
        text = example.reference.text
        text = text[:_MAX_TEXT] + "…" * (len(text) > _MAX_TEXT)
        yield Error(kind="cats", expected=expected, predicted=found, detail="", before=text, marked="", after="")


def _of_spans(example: Example, kind: Kind) -> Iterator[Error]:
    def spans(doc: Doc) -> Iterable[Span]:
        return doc.spans.get(kind.spans_key, ()) if kind.spans_key else doc.ents

    name, reference = f"spans_{kind.spans_key}" if kind.spans_key else "ents", example.reference
    expected = {(span.start, span.end, span.label_) for span in spans(reference)}
    pairs = ((in_reference(example, span), span.label_) for span in spans(example.predicted))
    found = {
        (own.start, own.end, label) for own, label in pairs if own and (kind.spans_key or all(t.ent_iob for t in own))
    }
    extra = sorted(found - expected)
    for start, end, label in sorted(expected - found):
        other = next((each for each in extra if each[0] < end and start < each[1]), None)
        extra = [each for each in extra if each is not other]
        detail = f"as “{reference[other[0] : other[1]].text}”" if other and other[:2] != (start, end) else ""
        yield _error(name, reference[start:end], label, other[2] if other else None, detail)
    for start, end, label in extra:
        yield _error(name, reference[start:end], None, label)


def _of_tags(example: Example, kind: Kind) -> Iterator[Error]:
    name = "tag" if kind.factory == "tagger" else "pos"
    for token, other in _aligned(example):
        expected, predicted = getattr(token, f"{name}_"), getattr(other, f"{name}_")
        if expected and expected != predicted:
            yield _error(name, token.doc[token.i : token.i + 1], expected, predicted or None)


def _of_trees(example: Example, kind: Kind) -> Iterator[Error]:
    """Punctuation is left out, as it is of the scores."""
    pairs = list(_aligned(example))
    places = {other.i: token.i for token, other in pairs}
    for token, other in pairs:
        has_head = places.get(other.head.i) == token.head.i
        if token.dep_.lower() not in ("", "p", "punct") and not (has_head and token.dep_.lower() == other.dep_.lower()):
            detail = "" if has_head else f"of “{other.head.text}”, not of “{token.head.text}”"
            yield _error("dep", token.doc[token.i : token.i + 1], token.dep_, other.dep_ or None, detail)


def _aligned(example: Example) -> Iterator[tuple[Token, Token]]:
    """The reference's tokens that the prediction has too."""
    alignment = example.alignment.y2x
    for token in example.reference:
        if len(indices := alignment[token.i]) == 1 and (other := example.predicted[int(indices[0])]).text == token.text:
            yield token, other


def _error(kind: str, span: Span, expected: str | None, predicted: str | None, detail: str = "") -> Error:
    around = span.doc[max(0, span.start - _CONTEXT) : span.end + _CONTEXT]
    text, start = around.text, span.start_char - around.start_char
    before, after = text[:start], text[start + len(span.text) :]
    return Error(
        kind=kind,
        expected=expected,
        predicted=predicted,
        detail=detail,
        before="…" * (len(before) > _CONTEXT) + before[-_CONTEXT:],
        marked=span.text[:_MAX_TEXT],
        after=after[:_CONTEXT] + "…" * (len(after) > _CONTEXT),
    )


_FINDERS: dict[str, Callable[[Example, Kind], Iterator[Error]]] = {
    "ner": _of_spans,
    "spancat": _of_spans,
    "tagger": _of_tags,
    "morphologizer": _of_tags,
    "parser": _of_trees,
}

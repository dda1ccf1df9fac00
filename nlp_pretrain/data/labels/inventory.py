"""Which labels the files use, and how often."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from spacy.tokens import Doc

from ..annotation import Layer
from .problems import Problems
from .records import Labelled, Place

_TOKEN_ATTRIBUTES = ("TAG", "POS", "MORPH", "LEMMA", "DEP", "ENT_IOB")


def has_labels(doc: Doc) -> bool:
    # spaCy counts the first token of any Doc as a sentence's start.
    has_sentences = len(doc) > 1 and doc.has_annotation("SENT_START")
    return bool(doc.cats or doc.spans or has_sentences) or any(map(doc.has_annotation, _TOKEN_ATTRIBUTES))


def unify_spellings(records: Sequence[Labelled], problems: Problems) -> None:
    """Give the variants of a label its commonest spelling. A `.spacy` file is taken as it is."""
    answers = [record for record in records if record.is_answer]
    names = _spellings(((name, record.place) for record in answers for name in record.cats), problems)
    for record in answers:
        # Where one record has both spellings, the positive one comes last and counts.
        record.cats = {names[name]: value for name, value in sorted(record.cats.items(), key=lambda item: item[1])}
    names = _spellings(((span.label, record.place) for record in records for span in record.spans or ()), problems)
    for record in records:
        if record.spans:
            record.spans = [span._replace(label=names[span.label]) for span in record.spans]


def _spellings(uses: Iterable[tuple[str, Place]], problems: Problems) -> dict[str, str]:
    uses = list(uses)
    commonest: dict[str, str] = {}
    for name, _ in Counter(name for name, _ in uses).most_common():
        commonest.setdefault(_folded(name), name)
    spellings = {name: commonest[_folded(name)] for name, _ in uses}
    for name, place in uses:
        if spellings[name] != name:
            problems.add("case", place, f"{name!r} for {spellings[name]!r}")
    return spellings


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".")


def report_rare_labels(records: Sequence[Labelled], layers: Sequence[Layer] | None, problems: Problems) -> None:
    """Tags, relations and lemmas are left out: any treebank has rare ones."""
    uses = [(label, record.place) for record in records for label in _labels(record.doc, layers)]
    counts = Counter(label for label, _ in uses)
    # A span may be both an entity and in a group.
    for name, place in dict.fromkeys((label[1], place) for label, place in uses if counts[label] == 1):
        problems.add("seen_once", place, repr(name))


def _labels(doc: Doc, layers: Sequence[Layer] | None) -> Iterator[tuple[Layer, str]]:
    if layers is None:
        layers = [Layer("ner"), Layer("textcat"), *(Layer("spancat", key) for key in doc.spans)]
    for layer in dict.fromkeys(layers):
        if layer.is_classifier:
            yield from ((layer, name) for name, value in doc.cats.items() if value > 0.5)
        elif layer.kind in ("ner", "spancat"):
            spans = doc.ents if layer.kind == "ner" else doc.spans.get(layer.spans_key, ())
            yield from ((layer, span.label_) for span in spans)

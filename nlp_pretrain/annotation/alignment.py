"""The `Gold` of a labelled or an annotated text."""

from collections.abc import Sequence

import numpy as np
from spacy.training import Example

from ..data.corpus import Corpus, Span, read_spans
from . import FACTORIES, kind_named
from .gold import Gold
from .kind import Kind
from .store import AnnotatedText

_ALL_KINDS = list(map(kind_named, FACTORIES))


def gold_of_example(example: Example, kinds: Sequence[Kind]) -> Gold:
    reference = example.reference
    kinds = [kind for kind in kinds if kind.is_in(reference)]
    words = [token.text for token in example.predicted]
    # spaCy's alignment takes ten times as long, and most texts need none.
    if np.array_equal(example.predicted.to_array("ORTH"), reference.to_array("ORTH")):
        text = AnnotatedText(0, 0, len(words))
        for kind in kinds:
            kind.store(reference, text)
        if found := _from_columns(text, words):
            return found
    gold = Gold(words, cats=reference.cats)
    for kind in kinds:
        kind.align(example, gold)
    return gold


def gold_of_text(text: AnnotatedText, corpus: Corpus, kinds: Sequence[Kind]) -> Gold:
    if not text.tokens:
        ids, _ = read_spans([Span(corpus.train[text.part], text.start, text.stop)])
        if gold := _from_columns(text, corpus.lexicon.strings(ids)[0]):
            return gold
    return gold_of_example(text.example(corpus), kinds)


def _from_columns(text: AnnotatedText, words: list[str]) -> Gold | None:
    """For a text that is annotated on the pipeline's own tokens. None if it needs aligning all the same."""
    gold = Gold(words, dict(text.columns), spans=text.spans, cats=text.cats)
    return gold if all(kind.read_columns(gold) for kind in _ALL_KINDS) else None

"""Keeping the texts that are scored apart from those that are trained on."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from spacy.tokens import Doc

from ..data.annotation import Layer
from .reading import labels_in

_TOKEN_LABELS = {"tagger": "TAG", "morphologizer": "MORPH", "parser": "DEP"}


def text_key(text: str) -> str:
    """Forms differ in the white space that they keep."""
    return "".join(text.split())


def shared_message(n_shared: int, n_texts: int) -> str:
    return f"{n_shared:,} of the {n_texts:,} development texts are trained on too, and are left out of the scores."


def held_out_texts(docs: Sequence[Doc], layers: Sequence[Layer], count: int) -> set[str]:
    """A random `count` of the distinct texts, but never the last one that has a label.

    They are the same for every seed, so that students can share a teacher.
    """
    labels: dict[str, set[object]] = {}
    for doc in docs:
        labels.setdefault(doc.text, set()).update(_labels(doc, layers))
    remaining = Counter(label for each in labels.values() for label in each)
    texts = list(labels)
    chosen: set[str] = set()
    for index in np.random.default_rng(0).permutation(len(texts)):
        if len(chosen) < count and all(remaining[label] > 1 for label in labels[texts[index]]):
            chosen.add(texts[index])
            remaining.subtract(labels[texts[index]])
    return chosen


def _labels(doc: Doc, layers: Sequence[Layer]) -> Iterable[object]:
    yield from labels_in(doc, layers)
    for kind in _TOKEN_LABELS.keys() & {layer.kind for layer in layers}:
        columns: list[int | str] = [_TOKEN_LABELS[kind], "POS" if kind == "morphologizer" else _TOKEN_LABELS[kind]]
        yield from ((kind, *values) for values in doc.to_array(columns).tolist())

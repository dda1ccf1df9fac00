"""Keeping the texts that are scored apart from those that are trained on."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from spacy.tokens import Doc

from ..annotation import Kind


def text_key(text: str) -> str:
    """Forms differ in the white space that they keep."""
    return "".join(text.split())


def shared_message(n_shared: int, n_texts: int) -> str:
    return f"{n_shared:,} of the {n_texts:,} development texts are trained on too, and are left out of the scores."


def held_out_texts(docs: Sequence[Doc], kinds: Sequence[Kind], count: int) -> set[str]:
    """A random `count` of the distinct texts, but never the last one that has a label.

    They are the same for every seed, so that students can share a teacher.
    """
    labels: dict[str, set[object]] = {}
    for doc in docs:
        labels.setdefault(doc.text, set()).update(_labels(doc, kinds))
    remaining = Counter(label for each in labels.values() for label in each)
    texts = list(labels)
    chosen: set[str] = set()
    for index in np.random.default_rng(0).permutation(len(texts)):
        if len(chosen) < count and all(remaining[label] > 1 for label in labels[texts[index]]):
            chosen.add(texts[index])
            remaining.subtract(labels[texts[index]])
    return chosen


def _labels(doc: Doc, kinds: Sequence[Kind]) -> Iterable[object]:
    for kind in kinds:
        outputs = set(kind.output_labels(doc))
        yield from ((kind, label) for _, label in kind.labelled(doc) if label in outputs)

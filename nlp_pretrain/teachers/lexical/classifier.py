"""Kernel ridge regression on TF-IDF, for classes that exclude each other."""

from collections.abc import Sequence

import numpy as np
from spacy.tokens import Doc

from ...annotation import Kind
from ...scoring.calibration import fit_temperature
from .features import Tfidf
from .ridge import Array, Ridge, similarities

# With more labels, a network is as good. The time is cubic in their number.
_MAX_TEXTS = 4000
# The regression's outputs are near 0 and 1, and this makes logits of about the right size of them.
_PRIOR_SLOPE = 6.0


class LexicalClassifier:
    def __init__(self, docs: Sequence[Doc], names: Sequence[str], raw: Sequence[Doc]) -> None:
        """Of labelled Docs. The `raw` ones only show which features are rare."""
        self._names = names
        self._tfidf = Tfidf([*docs, *raw])
        self._rows = self._tfidf.encode(docs)
        targets = np.array([[doc.cats.get(name, 0.0) for name in names] for doc in docs], np.float32)
        self._ridge = Ridge(similarities(self._rows, self._rows), targets)
        scores = _softmax(_PRIOR_SLOPE * self._ridge.left_out)
        self._slope = _PRIOR_SLOPE * fit_temperature(scores, targets.argmax(axis=1), 1.0).slope

    @classmethod
    def of(cls, docs: Sequence[Doc], kind: Kind, raw: Sequence[Doc]) -> "LexicalClassifier | None":
        docs = [doc for doc in docs if any(kind.labelled(doc))]
        return cls(docs, kind.categories, raw) if 1 < len(docs) <= _MAX_TEXTS else None

    def blend(self, docs: Sequence[Doc], share: float) -> None:
        """Each Doc's probabilities become their geometric mean with its own, which weigh `share`."""
        if docs := [doc for doc in docs if all(name in doc.cats for name in self._names)]:
            logits = self._slope * self._ridge.predict(similarities(self._tfidf.encode(docs), self._rows))
            others = np.log(np.array([[doc.cats[name] for name in self._names] for doc in docs]) + 1e-4)
            for doc, row in zip(docs, _softmax(share * logits + (1 - share) * others).tolist(), strict=True):
                doc.cats.update(zip(self._names, row, strict=True))


def _softmax(logits: Array) -> Array:
    exponents = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(exponents / exponents.sum(axis=1, keepdims=True))

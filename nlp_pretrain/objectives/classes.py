"""What the objectives that classify a masked word share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from thinc.api import to_numpy

from ..data.batch import Batch
from ..data.lexicon import Ids, Lexicon
from ..utils.stats import LossStats
from .base import Targets

# The softmax kernel takes rows of whole vectors, and no processor's are longer than this.
_LANES = 16


def padded(n_classes: int) -> int:
    return -(-n_classes // _LANES) * _LANES


def rank_commonest(keys: Any, counts: Any, limit: int) -> Ids:
    """Each key's rank by its total count, or -1 if it is not among the `limit` commonest. Ties go by key."""
    distinct, index = np.unique(keys, return_inverse=True)
    totals = np.bincount(index.ravel(), np.broadcast_to(counts, keys.shape).ravel(), len(distinct))
    commonest = np.argsort(-totals, kind="stable")[: min(limit, np.count_nonzero(totals))]
    ranks = np.full(len(distinct), -1, np.int32)
    ranks[commonest] = np.arange(len(commonest))
    return ranks[index].reshape(keys.shape)


class ClassTargets(Targets):
    """`classes_of` gives a row for each word, and each column of it has a softmax."""

    def __init__(self, classes_of: Callable[[Ids], Ids], n_classes: int) -> None:
        # Importing it imports Numba.
        from .softmax import cross_entropy

        self.classes_of, self.n_classes, self._cross_entropy = classes_of, n_classes, cross_entropy

    def table(self, lexicon: Lexicon) -> Any:
        """Every word's classes, in the narrowest type."""
        dtype = np.min_scalar_type(self.n_classes - 1)
        return np.concatenate([self.classes_of(words).astype(dtype) for words in lexicon.blocks()])

    def scored(self, batch: Batch) -> Ids:
        return np.flatnonzero(batch.masked)

    def evaluate(self, outputs: Any, batch: Batch, positions: Ids) -> LossStats:
        """A token counts as right by the share of its columns that are."""
        guesses = to_numpy(outputs.reshape(len(outputs), -1, self.n_classes).argmax(axis=2))
        correct = float((guesses == self.classes_of(batch.words[positions])).mean(axis=1).sum())
        return replace(super().evaluate(outputs, batch, positions), correct=correct, guesses=len(positions))

    def loss(self, outputs: Any, batch: Batch, positions: Ids, scale: float) -> LossStats:
        truth = self.classes_of(batch.words[positions]).ravel()
        return LossStats(self._cross_entropy(outputs.reshape(-1, self.n_classes), truth, scale), len(positions))

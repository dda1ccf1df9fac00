"""What the objectives that classify a masked word share: softmax cross-entropy, and ranking words by frequency."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from thinc.api import get_array_module, to_numpy

from ..data.batch import Batch
from ..data.lexicon import Ids, Lexicon
from ..jit.arrays import MAX_LANES, Floats, round_up
from ..utils.stats import LossStats
from .base import Targets

# Relative to the largest logit. Smaller probabilities change nothing, and would reach the gemms as slow denormals.
MIN_LOG_PROBABILITY = np.float32(-30)


def softmax_width(n_classes: int) -> int:
    """The fused engine's softmax takes rows of whole SIMD vectors, so there are some unused classes."""
    return round_up(n_classes, MAX_LANES)


def rank_by_frequency(keys: Ids, counts: Ids, limit: int) -> Ids:
    """Each key's rank by its total count, or -1 if it is not among the `limit` most frequent. Ties go by key."""
    distinct, index = np.unique(keys, return_inverse=True)
    totals = np.bincount(index.ravel(), np.broadcast_to(counts, keys.shape).ravel(), len(distinct))
    most_frequent = np.argsort(-totals, kind="stable")[: min(limit, np.count_nonzero(totals))]
    ranks = np.full(len(distinct), -1, np.int32)
    ranks[most_frequent] = np.arange(len(most_frequent))
    return ranks[index].reshape(keys.shape)


class ClassTargets(Targets):
    """`classes_of` maps word ids to an array of shape (words, softmaxes). Each softmax has `n_classes` outputs."""

    def __init__(self, classes_of: Callable[[Ids], Ids], n_classes: int) -> None:
        self.classes_of = classes_of
        self.n_classes = n_classes

    def table(self, lexicon: Lexicon) -> Ids:
        """Every word's classes, in the narrowest type."""
        dtype = np.min_scalar_type(self.n_classes - 1)
        return np.concatenate([self.classes_of(words).astype(dtype) for words in lexicon.blocks()])

    def scored(self, batch: Batch) -> Ids:
        return np.flatnonzero(batch.masked)

    def evaluate(self, outputs: Floats, batch: Batch, positions: Ids) -> LossStats:
        """A token counts as correct by the share of its softmaxes that are."""
        guesses = to_numpy(outputs.reshape(len(outputs), -1, self.n_classes).argmax(axis=2))
        correct = float((guesses == self.classes_of(batch.words[positions])).mean(axis=1).sum())
        return replace(super().evaluate(outputs, batch, positions), correct=correct, guesses=len(positions))

    def loss(self, outputs: Floats, batch: Batch, positions: Ids, scale: float) -> LossStats:
        truth = self.classes_of(batch.words[positions]).ravel()
        return LossStats(self.cross_entropy(outputs.reshape(-1, self.n_classes), truth, scale), len(positions))

    def cross_entropy(self, logits: Floats, truth: Ids, scale: float) -> float:
        """Returns -sum(log softmax(logits)[truth]). The logits become scale * (softmax - one_hot(truth))."""
        xp = get_array_module(logits)
        true_entries = xp.arange(len(logits)), xp.asarray(truth)
        logits -= logits.max(axis=1, keepdims=True)
        true_logits = logits[true_entries]
        xp.exp(xp.maximum(logits, MIN_LOG_PROBABILITY, out=logits), out=logits)
        totals = logits.sum(axis=1)
        logits *= (scale / totals)[:, None]
        logits[true_entries] -= scale
        return float((xp.log(totals) - true_logits).sum(dtype="float64"))

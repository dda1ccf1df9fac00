"""Predict a transformer's state for every token, masked or not."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from spacy.util import registry
from spacy.vocab import Vocab

from ..data.batch import Batch
from ..data.lexicon import Ids
from ..jit.arrays import Floats
from ..utils.stats import LossStats
from .base import Objective, Targets, TokenTargets, TrainingData, to_device_of
from .classes import rank_by_frequency
from .vectors import cosine_distance

# A state mostly identifies its word, which the student can see. Subtracting this share of the word's mean
# state leaves more of the loss to what the context adds.
_WORD_DISCOUNT = 0.5
# Means are kept for so many of the most frequent words, and are taken over so many tokens.
_AVERAGED_WORDS = 20_000
_AVERAGED_TOKENS = 500_000
_BLOCK = 1 << 15


@dataclass(frozen=True)
class StateSettings:
    model: str
    layer: int | None
    width: int
    precision: str
    max_words: int | None
    time_share: float


@dataclass(frozen=True)
class TeacherStates(Objective):
    settings: StateSettings

    def output_width(self, vocab: Vocab) -> int:
        return self.settings.width

    def targets(self, data: TrainingData) -> Targets:
        return TeacherTargets(data, self.settings.width)


@registry.architectures("nlp_pretrain.Teacher.v1")
def create_teacher(
    model: str,
    layer: int | None = None,
    width: int = 256,
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto",
    max_words: int | None = None,
    time_share: float = 0.6,
    maxout_pieces: int = 3,
    hidden_size: int = 0,
) -> TeacherStates:
    return TeacherStates(
        maxout_pieces, hidden_size, StateSettings(model, layer, width, precision, max_words, time_share)
    )


class TeacherTargets(Targets):
    """A token's target is state / |state| - discounts[ranks[word]], and the loss is the cosine distance to it."""

    only_masked = False

    def __init__(self, data: TrainingData, width: int) -> None:
        self._target_caches = data.target_caches
        self._width = width
        self.ranks = rank_by_frequency(np.arange(len(data.corpus.lexicon)), data.corpus.counts, _AVERAGED_WORDS)
        caches = [self._target_caches[part] for part in data.corpus.train if part in self._target_caches]
        self.discounts = _WORD_DISCOUNT * _word_means(caches, self.ranks, width)
        self._latest: tuple[Batch, NDArray[np.int8], Ids] | None = None

    def scored(self, batch: Batch) -> Ids:
        return self._gather(batch)[1]

    def loss(self, outputs: Floats, batch: Batch, positions: Ids, scale: float) -> LossStats:
        truth = _normalize(self.states(batch)[positions])
        truth -= self.discounts[self.ranks[batch.words[positions]]]
        losses = cosine_distance(outputs, to_device_of(outputs, truth), scale)
        return LossStats(float(losses.sum(dtype="float64")), len(positions))

    def states(self, batch: Batch) -> NDArray[np.int8]:
        """The teacher's states, of shape (tokens, width). A token that it has not encoded has zeros."""
        return self._gather(batch)[0]

    def _gather(self, batch: Batch) -> tuple[NDArray[np.int8], Ids]:
        """The batch's states, and which tokens have one. A step asks several times, so the latest are kept."""
        if self._latest is None or self._latest[0] is not batch:
            states = np.zeros((len(batch), self._width), np.int8)
            for span, start in zip(batch.spans, np.cumsum(batch.lengths) - batch.lengths, strict=True):
                if cache := self._target_caches.get(span.part):
                    cached = cache.targets[cache.rows(span)]
                    states[start : start + len(cached)] = cached
            self._latest = batch, states, np.flatnonzero(states.any(axis=1))
        return self._latest[1:]


def _word_means(target_caches: Sequence[TokenTargets], ranks: Ids, width: int) -> Floats:
    """Each rank's mean unit state, shrunk towards zero if it is rare. The last row, of zeros, is for rank -1."""
    sums = np.zeros((ranks.max() + 2, width), np.float32)
    counts = np.zeros(len(sums), np.float32)
    for cache in target_caches:
        token_ranks = ranks[cache.first_words(_AVERAGED_TOKENS // len(target_caches))]
        for start in range(0, len(token_ranks), _BLOCK):
            order = start + np.argsort(token_ranks[start : start + _BLOCK], kind="stable")
            found, firsts, sizes = np.unique(token_ranks[order], return_index=True, return_counts=True)
            sums[found] += np.add.reduceat(_normalize(cache.targets[order]), firsts)
            counts[found] += sizes
    sums[-1] = 0
    sums /= counts[:, None] + 2
    return sums


def _normalize(targets: NDArray[np.int8]) -> Floats:
    rows = targets.astype(np.float32)
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows)).clip(1)[:, None]
    return rows

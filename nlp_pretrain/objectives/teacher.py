"""Predict a transformer's state for every token, masked or not."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from spacy.util import registry
from spacy.vocab import Vocab
from thinc.api import get_array_module

from ..data.batch import Batch
from ..data.lexicon import Ids
from ..utils.stats import LossStats
from .base import Objective, Targets, TokenTargets, TrainingData
from .classes import rank_commonest
from .vectors import cosine_distance

# A state mostly says which word it is, which the student can see. Taking this share of the word's mean
# state away leaves more of the loss to what the context adds.
_WORD_DISCOUNT = 0.5
_AVERAGED_WORDS, _AVERAGED_TOKENS = 20_000, 500_000
_BLOCK = 1 << 15


@dataclass(frozen=True)
class TeacherSettings:
    model: str
    layer: int | None
    width: int
    precision: str
    max_words: int | None
    time_share: float


@dataclass(frozen=True)
class Teacher(Objective):
    settings: TeacherSettings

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
) -> Teacher:
    return Teacher(maxout_pieces, hidden_size, TeacherSettings(model, layer, width, precision, max_words, time_share))


class TeacherTargets(Targets):
    only_masked = False

    def __init__(self, data: TrainingData, width: int) -> None:
        self._target_caches, self._width = data.target_caches, width
        self.ranks = rank_commonest(np.arange(len(data.corpus.lexicon)), data.corpus.counts, _AVERAGED_WORDS)
        taught = [self._target_caches[part] for part in data.corpus.train if part in self._target_caches]
        self.discounts = _WORD_DISCOUNT * _word_means(taught, self.ranks, width)
        self._latest: tuple[Batch, Any, Ids] | None = None

    def scored(self, batch: Batch) -> Ids:
        return self._gather(batch)[1]

    def loss(self, outputs: Any, batch: Batch, positions: Ids, scale: float) -> LossStats:
        truth = _unit(self._gather(batch)[0][positions])
        truth -= self.discounts[self.ranks[batch.words[positions]]]
        losses = cosine_distance(outputs, get_array_module(outputs).asarray(truth), scale)
        return LossStats(float(losses.sum(dtype="float64")), len(positions))

    def states(self, batch: Batch) -> Any:
        """The teacher's, in int8. A token that it has not read has zeros."""
        states = np.zeros((len(batch), self._width), np.int8)
        for span, start in zip(batch.spans, np.cumsum(batch.lengths) - batch.lengths, strict=True):
            if lesson := self._target_caches.get(span.part):
                read = lesson.targets[lesson.rows(span)]
                states[start : start + len(read)] = read
        return states

    def _gather(self, batch: Batch) -> tuple[Any, Ids]:
        """The batch's targets, and which tokens have one. Every shard asks, so the latest are kept."""
        latest = self._latest
        if latest is None or latest[0] is not batch:
            targets = self.states(batch)
            latest = self._latest = batch, targets, np.flatnonzero(targets.any(axis=1))
        return latest[1:]


def _word_means(target_caches: Sequence[TokenTargets], ranks: Ids, width: int) -> Any:
    """By rank, shrunk towards zero where a word was seldom read. The last row, of zeros, is for rank -1."""
    sums, counts = np.zeros((ranks.max() + 2, width), np.float32), np.zeros(ranks.max() + 2, np.float32)
    for lesson in target_caches:
        read = ranks[lesson.first_words(_AVERAGED_TOKENS // len(target_caches))]
        for start in range(0, len(read), _BLOCK):
            order = start + np.argsort(read[start : start + _BLOCK], kind="stable")
            found, firsts, sizes = np.unique(read[order], return_index=True, return_counts=True)
            sums[found] += np.add.reduceat(_unit(lesson.targets[order]), firsts)
            counts[found] += sizes
    sums[-1] = 0
    return sums / (counts[:, None] + 2)


def _unit(targets: Any) -> Any:
    rows = targets.astype(np.float32)
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows)).clip(1)[:, None]
    return rows

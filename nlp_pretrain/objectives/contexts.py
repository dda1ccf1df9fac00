"""Predict, for every token, a vector that sums up which words its word occurs between.

The vectors are counted from the corpus in about a second. They hold what a cloze task takes many epochs
to find out about a word, and they give the unmasked tokens something to learn from too.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from spacy.util import registry
from spacy.vocab import Vocab
from thinc.api import get_array_module

from ..data.batch import Batch
from ..data.corpus import Corpus
from ..data.lexicon import Ids
from ..utils.pca import principal_map
from ..utils.stats import LossStats
from .base import Objective, Targets, TrainingData
from .classes import rank_commonest
from .vectors import cosine_distance
from .words import norms_and_endings, word_classes

# A neighbour is known by its class: one of the commonest words, or else its ending.
_NEIGHBOUR_WORDS, _NEIGHBOUR_ENDINGS = 255, 64
_CLASSES = 1 + _NEIGHBOUR_WORDS + _NEIGHBOUR_ENDINGS
_WEIGHT_BY_OFFSET = {-2: 0.5, -1: 1.0, 1: 1.0, 2: 0.5}
# Each word is counted as if it had so many more occurrences that are typical of its ending.
_ENDINGS, _PRIOR_COUNT = 511, 2.0
_FITTED_WORDS = 4000
_WHITENING = 0.3
_BLOCK, _MAX_BLOCKS = 1 << 20, 32


@dataclass(frozen=True)
class Contexts(Objective):
    width: int
    n_words: int

    def output_width(self, vocab: Vocab) -> int:
        return self.width

    def targets(self, data: TrainingData) -> Targets:
        corpus = data.corpus
        norms, endings = norms_and_endings(corpus)
        # The ending keeps Bill apart from bill.
        ranks = rank_commonest(norms ^ endings, corpus.counts, self.n_words)
        n_common = int(ranks.max()) + 1
        by_ending = 1 + rank_commonest(endings, np.minimum(corpus.counts, 1), _ENDINGS)
        rows = np.where(ranks < 0, n_common + by_ending, ranks)
        ending_of_row = np.concatenate([np.zeros(n_common, np.int64), np.arange(1 + _ENDINGS)])
        ending_of_row[rows] = by_ending
        profiles = _profiles(_count_neighbours(corpus, rows, len(ending_of_row)), ending_of_row)
        profiles -= profiles[: min(n_common, _FITTED_WORDS)].mean(axis=0)
        matrix = principal_map(profiles[: min(n_common, _FITTED_WORDS)], self.width, _WHITENING)
        return ContextTargets(profiles @ matrix, rows)


@registry.architectures("nlp_pretrain.Contexts.v1")
def create_contexts(maxout_pieces: int = 3, hidden_size: int = 0, width: int = 96, n_words: int = 20_000) -> Contexts:
    return Contexts(maxout_pieces, hidden_size, width, n_words)


class ContextTargets(Targets):
    only_masked = False

    def __init__(self, vectors: Any, rows: Ids) -> None:
        self.vectors, self.rows = vectors, rows

    def scored(self, batch: Batch) -> Ids:
        return np.arange(len(batch))

    def loss(self, outputs: Any, batch: Batch, positions: Ids, scale: float) -> LossStats:
        truth = get_array_module(outputs).asarray(self.vectors[self.rows[batch.words[positions]]])
        return LossStats(float(cosine_distance(outputs, truth, scale).sum(dtype="float64")), len(positions))


def _count_neighbours(corpus: Corpus, rows: Ids, n_rows: int) -> Any:
    """By row, offset and class. A large corpus is sampled evenly."""
    classes = word_classes(corpus, _NEIGHBOUR_WORDS, _NEIGHBOUR_ENDINGS)
    counts = np.zeros((n_rows, len(_WEIGHT_BY_OFFSET), _CLASSES), np.float32)
    stride = _BLOCK * math.ceil(sum(len(part.tokens) for part in corpus.train) / (_BLOCK * _MAX_BLOCKS))
    for part in corpus.train:
        for start in range(0, len(part.tokens), stride):
            words = part.read(slice(start, start + _BLOCK)) >> 1
            firsts, neighbours = rows[words].astype(np.int64) * counts[0].size, classes[words]
            for slot, offset in enumerate(_WEIGHT_BY_OFFSET):
                np.add.at(counts.reshape(-1), firsts + slot * _CLASSES + np.roll(neighbours, -offset), np.float32(1))
    return counts


def _profiles(counts: Any, ending_of_row: Ids) -> Any:
    """Unit rows, made in place. Square roots of counts keep the commonest neighbours from drowning the rest."""
    totals, class_totals = counts[:, 0].sum(axis=1), counts[:, 0].sum(axis=0)
    for ending in np.unique(ending_of_row):
        members = np.flatnonzero(ending_of_row == ending)
        # Each common word has one vote, so that "the" doesn't speak for all that ends in "he".
        typical = np.tensordot(1 / totals[members].clip(1), counts[members], 1) / len(members)
        counts[members] += _PRIOR_COUNT * typical
    counts /= np.sqrt(class_totals + 50)
    np.sqrt(counts, out=counts)
    counts *= np.array(list(_WEIGHT_BY_OFFSET.values()), np.float32)[:, None]
    profiles = counts.reshape(len(counts), -1)
    profiles /= np.sqrt(np.einsum("ij,ij->i", profiles, profiles)).clip(1e-12)[:, None]
    return profiles

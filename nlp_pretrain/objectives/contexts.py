"""Predict, for every token, a distributional vector of its word: a summary of the words that occur around it.

The vectors are the principal components of co-occurrence counts, which take about a second to collect. They hold what a
cloze task takes many epochs to learn about a word, and they give the unmasked tokens a target too.
"""

import math
from dataclasses import dataclass

import numpy as np
from spacy.util import registry
from spacy.vocab import Vocab

from ..data.batch import Batch
from ..data.corpus import Corpus
from ..data.lexicon import Ids
from ..jit.arrays import Floats
from ..utils.pca import pca_projection
from ..utils.stats import LossStats
from .base import Objective, Targets, TrainingData, to_device_of
from .classes import rank_by_frequency
from .vectors import cosine_distance
from .words import norms_and_endings, word_classes

# A neighbour is counted by its class: one of the most frequent words, or else its ending.
_NEIGHBOUR_WORDS = 255
_NEIGHBOUR_ENDINGS = 64
_CLASSES = 1 + _NEIGHBOUR_WORDS + _NEIGHBOUR_ENDINGS
_WEIGHT_BY_OFFSET = {-2: 0.5, -1: 1.0, 1: 1.0, 2: 0.5}
# Rare words share a vector by their ending.
_ENDINGS = 511
# Smoothing: each word is counted as if it had so many more occurrences that are typical of its ending.
_PRIOR_COUNT = 2.0
# The principal components are fitted on so many of the most frequent words.
_FITTED_WORDS = 4000
_WHITENING = 0.3
# In tokens. The counts are made at each start, so a larger corpus is sampled.
_BLOCK = 1 << 20
_MAX_BLOCKS = 32


@dataclass(frozen=True)
class Contexts(Objective):
    width: int
    n_words: int

    def output_width(self, vocab: Vocab) -> int:
        return self.width

    def targets(self, data: TrainingData) -> Targets:
        corpus = data.corpus
        norms, endings = norms_and_endings(corpus)
        # The ending includes capitalization, so "Bill" and "bill" stay apart.
        ranks = rank_by_frequency(norms ^ endings, corpus.counts, self.n_words)
        n_common = int(ranks.max()) + 1
        by_ending = 1 + rank_by_frequency(endings, np.minimum(corpus.counts, 1), _ENDINGS)
        rows = np.where(ranks < 0, n_common + by_ending, ranks)
        ending_of_row = np.concatenate([np.zeros(n_common, np.int64), np.arange(1 + _ENDINGS)])
        ending_of_row[rows] = by_ending
        profiles = _profiles(_count_neighbours(corpus, rows, len(ending_of_row)), ending_of_row)
        profiles -= profiles[: min(n_common, _FITTED_WORDS)].mean(axis=0)
        matrix = pca_projection(profiles[: min(n_common, _FITTED_WORDS)], self.width, _WHITENING)
        return ContextTargets(profiles @ matrix, rows)


@registry.architectures("nlp_pretrain.Contexts.v1")
def create_contexts(maxout_pieces: int = 3, hidden_size: int = 0, width: int = 96, n_words: int = 20_000) -> Contexts:
    return Contexts(maxout_pieces, hidden_size, width, n_words)


class ContextTargets(Targets):
    """A word's target is `vectors[rows[word]]`."""

    only_masked = False

    def __init__(self, vectors: Floats, rows: Ids) -> None:
        self.vectors = vectors
        self.rows = rows

    def scored(self, batch: Batch) -> Ids:
        return np.arange(len(batch))

    def loss(self, outputs: Floats, batch: Batch, positions: Ids, scale: float) -> LossStats:
        truth = to_device_of(outputs, self.vectors[self.rows[batch.words[positions]]])
        return LossStats(float(cosine_distance(outputs, truth, scale).sum(dtype="float64")), len(positions))


def _count_neighbours(corpus: Corpus, rows: Ids, n_rows: int) -> Floats:
    """Co-occurrence counts, of shape (rows, offsets, neighbour classes). A large corpus is sampled evenly."""
    classes = word_classes(corpus, _NEIGHBOUR_WORDS, _NEIGHBOUR_ENDINGS)
    counts = np.zeros((n_rows, len(_WEIGHT_BY_OFFSET), _CLASSES), np.float32)
    stride = _BLOCK * math.ceil(sum(len(part.tokens) for part in corpus.train) / (_BLOCK * _MAX_BLOCKS))
    for part in corpus.train:
        for start in range(0, len(part.tokens), stride):
            words = part.read(slice(start, start + _BLOCK)) >> 1
            row_starts = rows[words].astype(np.int64) * counts[0].size
            neighbours = classes[words]
            for slot, offset in enumerate(_WEIGHT_BY_OFFSET):
                indices = row_starts + slot * _CLASSES + np.roll(neighbours, -offset)
                np.add.at(counts.reshape(-1), indices, np.float32(1))
    return counts


def _profiles(counts: Floats, ending_of_row: Ids) -> Floats:
    """Smooth, weight and normalize the counts in place, to unit rows of shape (rows, offsets * neighbour classes).

    Square roots keep the most frequent neighbours from dominating.
    """
    totals = counts[:, 0].sum(axis=1)
    class_totals = counts[:, 0].sum(axis=0)
    for ending in np.unique(ending_of_row):
        members = np.flatnonzero(ending_of_row == ending)
        # Words have equal weight, so that "the" doesn't dominate all that end in "he".
        typical = np.tensordot(1 / totals[members].clip(1), counts[members], 1) / len(members)
        counts[members] += _PRIOR_COUNT * typical
    counts /= np.sqrt(class_totals + 50)
    np.sqrt(counts, out=counts)
    counts *= np.array(list(_WEIGHT_BY_OFFSET.values()), np.float32)[:, None]
    profiles = counts.reshape(len(counts), -1)
    profiles /= np.sqrt(np.einsum("ij,ij->i", profiles, profiles)).clip(1e-12)[:, None]
    return profiles

"""Predict a word's static vector."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from spacy.util import registry
from spacy.vocab import Vocab
from thinc.api import get_array_module

from ..config.pipeline import require_vectors
from ..data.batch import Batch
from ..data.lexicon import MASK_WORD, Ids
from ..data.vectors import WordVectors
from ..errors import ConfigError, InputError
from ..jit.arrays import Floats
from ..utils.stats import LossStats
from .base import Objective, Targets, TrainingData, to_device_of

# Added to a prediction's squared norm. The head starts at zero, where a cosine's gradient would be infinite.
NORM_EPSILON = 1e-2


@dataclass(frozen=True)
class Vectors(Objective):
    loss: str
    is_centred: bool

    head_has_dropout = True

    def output_width(self, vocab: Vocab) -> int:
        require_vectors(vocab, "pretraining.objective predicts word vectors")
        return vocab.vectors.shape[1]

    def targets(self, data: TrainingData) -> Targets:
        if not data.vectors.known[MASK_WORD + 1 :].any():
            raise InputError("No word of the corpus has a vector. Check that initialize.vectors is for its language.")
        return VectorTargets(data.vectors, self.loss, _mean_vector(data) if self.is_centred else None)


@registry.architectures("nlp_pretrain.Vectors.v1")
def create_vectors(maxout_pieces: int = 3, hidden_size: int = 300, loss: str = "cosine") -> Vectors:
    if loss not in _LOSSES:
        raise ConfigError(f'pretraining.objective.loss = {loss!r}: it must be "cosine" or "L2".')
    return Vectors(maxout_pieces, hidden_size, loss, is_centred=False)


@registry.architectures("nlp_pretrain.CentredVectors.v1")
def create_centred_vectors(maxout_pieces: int = 3, hidden_size: int = 300, loss: str = "cosine") -> Vectors:
    return replace(create_vectors(maxout_pieces, hidden_size, loss), is_centred=True)


def _mean_vector(data: TrainingData) -> Floats:
    """The mean over the corpus's tokens. Most vectors point near it, so predicting it alone would score well."""
    counts = data.corpus.counts * data.vectors.known
    total = sum(counts[words] @ data.vectors[words] for words in data.corpus.lexicon.blocks())
    return np.asarray(total / max(counts.sum(), 1), np.float32)


class VectorTargets(Targets):
    def __init__(self, vectors: WordVectors, loss: str, centre: Floats | None) -> None:
        self.vectors = vectors
        self.centre = centre
        self.distance = loss

    def scored(self, batch: Batch) -> Ids:
        return np.flatnonzero(batch.masked & self.vectors.known[batch.words])

    def loss(self, outputs: Floats, batch: Batch, positions: Ids, scale: float) -> LossStats:
        truth = self.vectors[batch.words[positions]]
        if self.centre is not None:
            truth -= self.centre
        losses = _LOSSES[self.distance](outputs, to_device_of(outputs, truth), scale)
        return LossStats(float(losses.sum(dtype="float64")), len(positions))


def cosine_distance(outputs: Floats, truth: Floats, scale: float) -> Floats:
    """For each row, 1 - (y . t) / (sqrt(|y|^2 + NORM_EPSILON) * |t|).

    `outputs` are overwritten with the gradient times `scale`, and `truth` is normalized in place.
    """
    truth /= (_row_dots(truth, truth) ** 0.5).clip(1e-12)
    norms = (_row_dots(outputs, outputs) + NORM_EPSILON) ** 0.5
    cosines = _row_dots(outputs, truth) / norms
    outputs *= cosines / norms
    outputs -= truth
    outputs *= scale / norms
    return cast(Floats, 1 - cosines)


def _row_dots(first: Floats, second: Floats) -> Floats:
    return get_array_module(first).einsum("ij,ij->i", first, second)[:, None]


def _squared_distance(outputs: Floats, truth: Floats, scale: float) -> Floats:
    """For each row, |y - t|^2. `outputs` are overwritten with the gradient times `scale`."""
    outputs -= truth
    losses = (outputs * outputs).sum(axis=1)
    outputs *= 2 * scale
    return losses


_LOSSES = {"cosine": cosine_distance, "L2": _squared_distance}

"""Predict a word's first and last UTF-8 bytes, with a softmax for each."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from spacy.util import registry
from spacy.vocab import Vocab
from thinc.api import to_numpy

from ..data.batch import Batch
from ..data.lexicon import Ids, Lexicon
from ..data.vectors import WordVectors
from .base import Objective, Score, Targets

_CLASSES = 256
_PADDING = 255


@dataclass(frozen=True)
class Characters(Objective):
    n_characters: int

    def output_width(self, vocab: Vocab) -> int:
        return self.n_characters * _CLASSES

    def targets(self, lexicon: Lexicon, vectors: WordVectors) -> Targets:
        return ByteTargets(lexicon, self.n_characters)


@registry.architectures("nlp_pretrain.Characters.v1")
def create_characters(maxout_pieces: int = 3, hidden_size: int = 300, n_characters: int = 4) -> Characters:
    return Characters(maxout_pieces, hidden_size, n_characters)


class ByteTargets(Targets):
    def __init__(self, lexicon: Lexicon, count: int) -> None:
        # Importing it loads or compiles its kernel.
        from .softmax import cross_entropy

        self._lexicon, self._cross_entropy = lexicon, cross_entropy
        self._slots = np.arange(count)

    def scored(self, batch: Batch) -> Ids:
        return np.flatnonzero(batch.masked)

    def bytes_of(self, words: Ids) -> Ids:
        """Each word's bytes in the order 0, -1, 1, -2, padded once all are used."""
        strings, starts, ends = self._lexicon.utf8(words[:, None])
        slots = self._slots
        places = np.where(slots % 2, ends - 1 - slots // 2, starts + slots // 2)
        return np.where(slots < ends - starts, strings.take(places, mode="clip"), _PADDING)

    def evaluate(self, outputs: Any, batch: Batch, positions: Ids) -> Score:
        """A token counts as right by the share of its bytes that are."""
        guesses = to_numpy(outputs.reshape(len(outputs), -1, _CLASSES).argmax(axis=2))
        correct = float((guesses == self.bytes_of(batch.words[positions])).mean(axis=1).sum())
        return replace(super().evaluate(outputs, batch, positions), correct=correct)

    def loss(self, outputs: Any, batch: Batch, positions: Ids, scale: float) -> Score:
        truth = self.bytes_of(batch.words[positions]).ravel()
        return Score(self._cross_entropy(outputs.reshape(-1, _CLASSES), truth, scale), len(positions))

"""Predict a word's first and last characters, for scripts in which one byte carries little information."""

from dataclasses import dataclass

import numpy as np
from spacy.tokens import Doc
from spacy.util import registry
from spacy.vocab import Vocab

from ..data.lexicon import Ids
from .base import Objective, Targets, TrainingData
from .characters import edge_units
from .classes import ClassTargets, rank_by_frequency, softmax_width

# The first number that is not a code point.
_PADDING = 0x110000


@dataclass(frozen=True)
class CodePoints(Objective):
    n_characters: int
    alphabet_size: int

    def output_width(self, vocab: Vocab) -> int:
        return self.n_characters * softmax_width(self.alphabet_size)

    def targets(self, data: TrainingData) -> Targets:
        """Class 0 stands for all the characters that are too rare for one of their own."""
        corpus = data.corpus
        points = corpus.lexicon.table("features", ["code points", self.n_characters], np.uint32, self._points)
        classes = 1 + rank_by_frequency(points, corpus.counts[:, None], self.alphabet_size - 1)
        return ClassTargets(classes.__getitem__, softmax_width(self.alphabet_size))

    def _points(self, words: Doc) -> Ids:
        lengths = np.array([[len(word)] for word in words])
        ends = np.cumsum(lengths, axis=0)
        points = np.frombuffer("".join(word.text for word in words).encode("utf-32-le"), "<u4")
        return edge_units(points, ends - lengths, ends, self.n_characters, _PADDING)


@registry.architectures("nlp_pretrain.CodePoints.v1")
def create_code_points(
    maxout_pieces: int = 3, hidden_size: int = 300, n_characters: int = 4, alphabet_size: int = 256
) -> CodePoints:
    return CodePoints(maxout_pieces, hidden_size, n_characters, alphabet_size)

"""Predict a word's norm if it is frequent, and otherwise its ending: its capitalization and last two letters."""

from dataclasses import dataclass

import numpy as np
from spacy.tokens import Doc
from spacy.util import registry
from spacy.vocab import Vocab

from ..data.corpus import Corpus
from ..data.lexicon import Ids
from .base import Objective, Targets, TrainingData
from .classes import ClassTargets, rank_by_frequency, softmax_width


@dataclass(frozen=True)
class Words(Objective):
    n_words: int
    n_endings: int

    def output_width(self, vocab: Vocab) -> int:
        return softmax_width(1 + self.n_endings + self.n_words)

    def targets(self, data: TrainingData) -> Targets:
        corpus = data.corpus
        classes = word_classes(corpus, self.n_words, self.n_endings)
        return ClassTargets(classes[:, None].__getitem__, self.output_width(corpus.lexicon.vocab))


@registry.architectures("nlp_pretrain.Words.v1")
def create_words(maxout_pieces: int = 3, hidden_size: int = 0, n_words: int = 767, n_endings: int = 256) -> Words:
    return Words(maxout_pieces, hidden_size, n_words, n_endings)


def word_classes(corpus: Corpus, n_words: int, n_endings: int) -> Ids:
    """Each word's class. In order, they are: all other words, the rare words' top endings, and the top norms."""
    norms, endings = norms_and_endings(corpus)
    by_norm = rank_by_frequency(norms, corpus.counts, n_words)
    by_ending = rank_by_frequency(endings, corpus.counts * (by_norm < 0), n_endings)
    return 1 + np.where(by_norm < 0, by_ending, n_endings + by_norm)


def norms_and_endings(corpus: Corpus) -> Ids:
    """Hashes, of shape (2, words)."""
    return corpus.lexicon.table("features", "norms and endings", np.uint64, _keys).T


def _keys(words: Doc) -> list[tuple[int, str | int]]:
    return [(word.norm, words.vocab.strings[_ending(word.text)]) for word in words]


def _ending(text: str) -> str:
    """A capital marks names, and the last letters mark inflection."""
    return "0" if text[-1:].isdigit() else f"{text[:1].isupper():d}{text[-2:].lower()}"

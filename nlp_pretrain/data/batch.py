"""A batch, and how its tokens are masked."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from spacy.tokens import Doc

from .corpus import Corpus, Span, read_spans
from .lexicon import MASK_WORD, Lexicon

# Of the masked tokens, the shares that become [MASK] and a random word. The rest stay as they are.
_HIDDEN_SHARE = 0.8
_REPLACED_SHARE = 0.1


@dataclass(frozen=True)
class Batch:
    """Texts laid end to end. `words` is what was written, and `inputs` what the network sees."""

    lengths: NDArray[np.int64]
    words: NDArray[np.int64]
    inputs: NDArray[np.int64]
    spaces: NDArray[np.bool_]
    masked: NDArray[np.bool_]
    # All dropout in this batch follows from it.
    seed: int
    # Where in the corpus the texts are.
    spans: Sequence[Span] = ()

    def __len__(self) -> int:
        return len(self.words)

    def docs(self, lexicon: Lexicon, masked: bool = True) -> list[Doc]:
        cuts = np.cumsum(self.lengths)[:-1]
        texts = np.split(self.inputs if masked else self.words, cuts)
        return [lexicon.doc(*text) for text in zip(texts, np.split(self.spaces, cuts), strict=True)]


def mask_batch(corpus: Corpus, spans: Sequence[Span], rate: float, random: np.random.Generator) -> Batch:
    words, spaces = read_spans(spans)
    draws = random.random(len(words))
    masked = draws < rate
    # However small the batch, it has something to predict.
    masked[draws.argmin()] = True
    chosen = np.flatnonzero(masked)
    fate = random.random(len(chosen))
    replaced = chosen[fate >= 1 - _REPLACED_SHARE]
    inputs = words.copy()
    inputs[chosen[fate < _HIDDEN_SHARE]] = MASK_WORD
    inputs[replaced] = corpus.random_words(random, len(replaced))
    lengths = np.array([len(span) for span in spans], np.int64)
    return Batch(lengths, words, inputs, spaces, masked, int(random.integers(2**32)), spans)

"""A batch of texts, with BERT's 80/10/10 masking.

Token i has the hash `splitmix64(key + i * gamma)`. Its high 32 bits decide whether the token is masked, and its low
32 bits what replaces it. The GPU computes the same hashes from the spans alone, so the arrays here are lazy.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from spacy.tokens import Doc

from .corpus import Corpus, Span, read_spans
from .lexicon import MASK_WORD, Lexicon

# Of the masked tokens, the shares that become [MASK] and a random word. The rest stay as they are.
MASK_TOKEN_SHARE = 0.8
RANDOM_TOKEN_SHARE = 0.1
_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Batch:
    """Concatenated texts. `lengths` is (n_texts,), and the other arrays are (n_tokens,)."""

    corpus: Corpus
    spans: Sequence[Span]
    lengths: NDArray[np.int64]
    mask_rate: float
    # The random key for this batch's masking and dropout.
    key: int

    def __len__(self) -> int:
        return self._n_tokens

    @property
    def seed(self) -> int:
        return self.key % 2**32

    @property
    def words(self) -> NDArray[np.int64]:
        """The word ids before masking."""
        return self._words_and_spaces[0]

    @property
    def spaces(self) -> NDArray[np.bool_]:
        """Whether a space follows each token."""
        return self._words_and_spaces[1]

    @cached_property
    def masked(self) -> NDArray[np.bool_]:
        """Whether each token is selected for prediction. At least one is, however small the batch."""
        mask_draws = self._hashes >> np.uint64(32)
        return mask_draws < max(threshold(self.mask_rate), int(mask_draws.min()) + 1)

    @cached_property
    def inputs(self) -> NDArray[np.int64]:
        """The word ids after masking, which the network sees."""
        chosen = np.flatnonzero(self.masked)
        action_draws = self._hashes[chosen] & np.uint64(2**32 - 1)
        replaced = chosen[action_draws >= threshold(1 - RANDOM_TOKEN_SHARE)]
        inputs = self.words.copy()
        inputs[chosen[action_draws < threshold(MASK_TOKEN_SHARE)]] = MASK_WORD
        inputs[replaced] = self.corpus.random_words(splitmix64(self._hashes[replaced]))
        return inputs

    def docs(self, lexicon: Lexicon, masked: bool = True) -> list[Doc]:
        boundaries = np.cumsum(self.lengths)[:-1]
        texts = np.split(self.inputs if masked else self.words, boundaries)
        return [lexicon.doc(*text) for text in zip(texts, np.split(self.spaces, boundaries), strict=True)]

    def truncate(self, n_tokens: int) -> "Batch":
        """This batch, truncated to its first `n_tokens` tokens."""
        offsets = (np.cumsum(self.lengths) - self.lengths).tolist()
        spans = [
            Span(span.part, span.start, min(span.stop, span.start + n_tokens - offset))
            for span, offset in zip(self.spans, offsets, strict=True)
            if offset < n_tokens
        ]
        return Batch(self.corpus, spans, _lengths(spans), self.mask_rate, self.key)

    @cached_property
    def _n_tokens(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def _words_and_spaces(self) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        return read_spans(self.spans)

    @cached_property
    def _hashes(self) -> NDArray[np.uint64]:
        return splitmix64(np.arange(len(self), dtype=np.uint64) * _GOLDEN_GAMMA + np.uint64(self.key))


def mask_batch(corpus: Corpus, spans: Sequence[Span], rate: float, random: np.random.Generator) -> Batch:
    return Batch(corpus, spans, _lengths(spans), rate, int(random.integers(2**63)))


def threshold(share: float) -> int:
    """The value that a uniform 32-bit integer is below with probability `share`."""
    return int(share * 2**32)


def _lengths(spans: Sequence[Span]) -> NDArray[np.int64]:
    return np.array([span.stop - span.start for span in spans], np.int64)


def splitmix64(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's output function."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))

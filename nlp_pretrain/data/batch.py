"""A batch, and how its tokens are masked.

A token's fate is a hash of the batch's key and its place. A GPU works out the same hash from the spans alone, so
the arrays are made only when they are first asked for.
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
HIDDEN_SHARE = 0.8
REPLACED_SHARE = 0.1
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Batch:
    """Texts laid end to end. `words` is what was written, and `inputs` what the network sees."""

    corpus: Corpus
    spans: Sequence[Span]
    lengths: NDArray[np.int64]
    mask_rate: float
    # All masking and dropout in this batch follow from it.
    key: int

    def __len__(self) -> int:
        return self._size

    @property
    def seed(self) -> int:
        return self.key % 2**32

    @property
    def words(self) -> NDArray[np.int64]:
        return self._read[0]

    @property
    def spaces(self) -> NDArray[np.bool_]:
        return self._read[1]

    @cached_property
    def masked(self) -> NDArray[np.bool_]:
        chances = self._draws >> np.uint64(32)
        # However small the batch, it has something to predict.
        return chances < max(threshold(self.mask_rate), int(chances.min()) + 1)

    @cached_property
    def inputs(self) -> NDArray[np.int64]:
        chosen = np.flatnonzero(self.masked)
        fates = self._draws[chosen] & np.uint64(2**32 - 1)
        replaced = chosen[fates >= threshold(1 - REPLACED_SHARE)]
        inputs = self.words.copy()
        inputs[chosen[fates < threshold(HIDDEN_SHARE)]] = MASK_WORD
        inputs[replaced] = self.corpus.random_words(_scramble(self._draws[replaced]))
        return inputs

    def docs(self, lexicon: Lexicon, masked: bool = True) -> list[Doc]:
        cuts = np.cumsum(self.lengths)[:-1]
        texts = np.split(self.inputs if masked else self.words, cuts)
        return [lexicon.doc(*text) for text in zip(texts, np.split(self.spaces, cuts), strict=True)]

    def start(self, n_tokens: int) -> "Batch":
        """A batch of no more than its first so many tokens."""
        rooms = (n_tokens - np.cumsum(self.lengths) + self.lengths).tolist()
        pairs = zip(self.spans, rooms, strict=True)
        spans = [Span(span.part, span.start, min(span.stop, span.start + room)) for span, room in pairs if room > 0]
        return Batch(self.corpus, spans, _lengths(spans), self.mask_rate, self.key)

    @cached_property
    def _size(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def _read(self) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        return read_spans(self.spans)

    @cached_property
    def _draws(self) -> NDArray[np.uint64]:
        return _scramble(np.arange(len(self), dtype=np.uint64) * _GOLDEN + np.uint64(self.key))


def mask_batch(corpus: Corpus, spans: Sequence[Span], rate: float, random: np.random.Generator) -> Batch:
    return Batch(corpus, spans, _lengths(spans), rate, int(random.integers(2**63)))


def threshold(share: float) -> int:
    """This share of all 32-bit draws is below it."""
    return int(share * 2**32)


def _lengths(spans: Sequence[Span]) -> NDArray[np.int64]:
    return np.array([span.stop - span.start for span in spans], np.int64)


def _scramble(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's output function."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))

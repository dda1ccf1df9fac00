"""The corpus on the card, and a batch's masked tokens."""

from typing import NamedTuple

import numpy as np

from ....data.batch import HIDDEN_SHARE, REPLACED_SHARE, Batch, threshold
from ....data.corpus import Corpus
from ....data.lexicon import MASK_WORD
from .device import Array, CudaDevice

_BLOCK = 1 << 22
# Of the card's free memory.
_MAX_SHARE = 0.5


class Tokens(NamedTuple):
    """Where each text ends, and the arrays that a `Batch` has."""

    ends: Array
    words: Array
    inputs: Array
    spaces: Array
    masked: Array


class TokenSource:
    """A corpus that is too large for the card stays on the host, which then masks each batch and sends it."""

    def __init__(self, card: CudaDevice, corpus: Corpus) -> None:
        self._card = card
        *starts, size = np.cumsum([0, *(len(part.tokens) for part in corpus.parts)]).tolist()
        self._starts = dict(zip(corpus.parts, starts, strict=True))
        # The training parts come first.
        self._n_train = sum(len(part.tokens) for part in corpus.train)
        self._threshold = card.xp.zeros(1, np.int64)
        self._corpus = self._upload(size) if 4 * size < _MAX_SHARE * card.free_bytes() else None

    def tokens(self, batch: Batch) -> Tokens:
        card, ends = self._card, np.cumsum(batch.lengths)
        if self._corpus is None:
            arrays = card.upload([batch.words, batch.inputs, batch.spaces, batch.masked], np.int64)
            return Tokens(card.upload(ends, np.int64), *arrays)
        ends, stops = card.upload([ends, [self._starts[span.part] + span.stop for span in batch.spans]], np.int64)
        tokens = Tokens(ends, *card.xp.empty((4, len(batch)), np.int64))
        card.launch("mask_threshold", 1, batch.key, len(batch), threshold(batch.mask_rate), self._threshold)
        texts = self._corpus, self._n_train, ends, stops, len(ends)
        fates = batch.key, self._threshold, threshold(HIDDEN_SHARE), threshold(1 - REPLACED_SHARE), MASK_WORD
        card.for_items("mask_tokens", len(batch), *texts, *fates, *tokens[1:])
        return tokens

    def _upload(self, size: int) -> Array:
        stored = self._card.xp.empty(size, np.uint32)
        for part, start in self._starts.items():
            for offset in range(0, len(part.tokens), _BLOCK):
                block = self._card.upload(part.read(slice(offset, offset + _BLOCK)), np.uint32)
                stored[start + offset : start + offset + len(block)] = block
        return stored

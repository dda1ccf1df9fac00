"""The corpus on the GPU, and a batch's masked tokens."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....data.batch import MASK_TOKEN_SHARE, RANDOM_TOKEN_SHARE, Batch, threshold
from ....data.corpus import Corpus
from ....data.lexicon import MASK_WORD
from ....data.vectors import WordVectors
from ....jit.arrays import Floats, Ints
from .device import CudaDevice

_UPLOAD_TOKENS = 1 << 22
# The largest share of the GPU's free memory that the corpus may take.
_MAX_MEMORY_SHARE = 0.5


class Tokens(NamedTuple):
    """On the GPU: where each text ends, and the arrays that a `Batch` has."""

    ends: Ints
    words: Ints
    inputs: Ints
    spaces: Ints
    masked: Ints


def used_vectors(vectors: WordVectors) -> tuple[Floats, Ints]:
    """A table of just the vectors that the corpus has a word for, and each word's row in it, or -1."""
    table, rows = vectors.table_and_rows
    used, new_rows = np.unique(rows.clip(0), return_inverse=True)
    return table[used], np.where(vectors.known, new_rows, -1)


def upload_tokens(device: CudaDevice, batch: Batch) -> Tokens:
    """The batch as the host has masked it."""
    words, inputs, spaces, masked = device.upload([batch.words, batch.inputs, batch.spaces, batch.masked], np.int64)
    return Tokens(device.upload(np.cumsum(batch.lengths), np.int64), words, inputs, spaces, masked)


class TokenSource:
    """A corpus that is too large for the GPU stays on the host, which then masks each batch and uploads it."""

    def __init__(self, device: CudaDevice, corpus: Corpus) -> None:
        self._device = device
        *starts, size = np.cumsum([0, *(len(part.tokens) for part in corpus.parts)]).tolist()
        self._starts = dict(zip(corpus.parts, starts, strict=True))
        # The training parts come first.
        self._n_train = sum(len(part.tokens) for part in corpus.train)
        self._mask_threshold = device.xp.zeros(1, np.int64)
        self._corpus = self._upload(size) if 4 * size < _MAX_MEMORY_SHARE * device.free_bytes() else None

    def tokens(self, batch: Batch) -> Tokens:
        device = self._device
        if self._corpus is None:
            return upload_tokens(device, batch)
        text_ends = np.cumsum(batch.lengths)
        ends, stops = device.upload(
            [text_ends, [self._starts[span.part] + span.stop for span in batch.spans]], np.int64
        )
        words, inputs, spaces, masked = device.xp.empty((4, len(batch)), np.int64)
        device.launch("mask_threshold", 1, batch.key, len(batch), threshold(batch.mask_rate), self._mask_threshold)
        device.for_items(
            "mask_tokens",
            len(batch),
            self._corpus,
            self._n_train,
            ends,
            stops,
            len(ends),
            batch.key,
            self._mask_threshold,
            threshold(MASK_TOKEN_SHARE),
            threshold(1 - RANDOM_TOKEN_SHARE),
            MASK_WORD,
            words,
            inputs,
            spaces,
            masked,
        )
        return Tokens(ends, words, inputs, spaces, masked)

    def _upload(self, size: int) -> NDArray[np.uint32]:
        stored = self._device.xp.empty(size, np.uint32)
        for part, start in self._starts.items():
            for offset in range(0, len(part.tokens), _UPLOAD_TOKENS):
                block = self._device.upload(part.read(slice(offset, offset + _UPLOAD_TOKENS)), np.uint32)
                stored[start + offset : start + offset + len(block)] = block
        return stored

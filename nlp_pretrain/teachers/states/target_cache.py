"""The teacher's targets for one corpus, on disk.

The texts are encoded in a shuffled order that is the same for every seed, so that any prefix is a fair sample. That
sequence of tokens is divided into chunks of `CHUNK_WORDS`.
Their file, which is named by the corpus's digest, is int8, (n_tokens, width).
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...data.corpus import Part, Span, read_spans
from ...data.lexicon import Ids, Lexicon
from ...huggingface.alignment import Passage
from ...stages.chunks import Chunk, ChunkFile

CHUNK_WORDS = 8192
# Where a chunk's boundary splits a text, the teacher sees this many more words of it as context.
_CONTEXT_WORDS = 24


class TargetCache:
    def __init__(self, part: Part, folder: Path, width: int) -> None:
        self.part = part
        self._width = width
        self._path = folder / f"{part.provenance.token_digest[:32]}.targets"
        self._order = np.random.default_rng(0).permutation(len(part))
        lengths = np.diff(part.starts)[self._order]
        # The row after each text's last, in the shuffled order.
        self._end_rows = np.cumsum(lengths)
        # Each text's first row, in the corpus's order.
        self._first_rows = np.empty(len(part), np.int64)
        self._first_rows[self._order] = self._end_rows - lengths
        # How many chunks this run uses. The files may hold more.
        self.n_chunks = 0
        # (self.words, width), once `memory_map` has been called.
        self.targets: NDArray[np.int8] = np.empty((0, width), np.int8)

    @classmethod
    def open(cls, part: Part, folder: Path, width: int, words: int) -> "TargetCache":
        """Open the targets of the first `words` tokens, which a `TargetWriter` has written and verified."""
        cache = cls(part, folder, width)
        cache.n_chunks = math.ceil(words / CHUNK_WORDS)
        cache.memory_map()
        return cache

    @property
    def words(self) -> int:
        """The number of tokens that have targets."""
        return min(self.n_chunks * CHUNK_WORDS, len(self.part.tokens))

    @property
    def texts(self) -> Ids:
        """The indices of the texts that have targets. The last to be encoded may have them only for its start."""
        return np.flatnonzero(self._first_rows < self.words)

    @property
    def bytes_on_disk(self) -> int:
        return ChunkFile(self._path).size

    def rows(self, span: Span) -> slice:
        """The rows of a whole text's targets. Those beyond the end of `targets` have not been encoded."""
        first = int(self._first_rows[np.searchsorted(self.part.starts, span.start)])
        return slice(first, first + len(span))

    def first_words(self, count: int) -> Ids:
        """The word ids of the first `count` rows."""
        count = min(count, self.words)
        texts = self._order[: np.searchsorted(self._end_rows, count) + 1]
        return read_spans([self.part.span(text) for text in texts])[0][:count]

    def passages(self, chunk: int, lexicon: Lexicon) -> Sequence[Passage]:
        """The teacher's input for a chunk."""
        start, stop = self._row_range(chunk)
        first_text = np.searchsorted(self._end_rows, start, side="right")
        last_text = np.searchsorted(self._end_rows, stop)
        passages = []
        for text in self._order[first_text : last_text + 1]:
            span = self.part.span(text)
            row = int(self._first_rows[text])
            # Token offsets within the text.
            wanted_start = max(0, start - row)
            wanted_stop = min(len(span), stop - row)
            context_start = max(0, wanted_start - _CONTEXT_WORDS)
            context_stop = min(len(span), wanted_stop + _CONTEXT_WORDS)
            words, spaces = read_spans([Span(self.part, span.start + context_start, span.start + context_stop)])
            wanted = slice(wanted_start - context_start, wanted_stop - context_start)
            passages.append(Passage.of(lexicon.strings(words)[0], spaces, wanted))
        return passages

    def verify_chunk(self, chunk: int, projection_fingerprint: str) -> float | None:
        """The seconds that a chunk took to encode, or None if it is missing or damaged."""
        found = ChunkFile(self._path, projection_fingerprint).read(chunk)
        return found.seconds if found else None

    def write_chunk(self, chunk: int, projection_fingerprint: str, targets: NDArray[np.int8], seconds: float) -> None:
        offset = self._row_range(chunk)[0] * self._width
        ChunkFile(self._path, projection_fingerprint).write(chunk, Chunk(targets.tobytes(), seconds), offset)

    def memory_map(self) -> None:
        self.targets = np.asarray(np.memmap(self._path, np.int8, "r", shape=(self.words, self._width)))

    def _row_range(self, chunk: int) -> tuple[int, int]:
        return chunk * CHUNK_WORDS, min((chunk + 1) * CHUNK_WORDS, len(self.part.tokens))

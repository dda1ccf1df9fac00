"""The teacher's targets for one corpus, on disk.

The texts are encoded in a shuffled order that is the same for every seed, so that any prefix is a fair sample. That
sequence of tokens is divided into chunks of `CHUNK_WORDS`. There are two files, named by the corpus's digest:

.targets  int8, (n_tokens, width)
.index    for each chunk, a checksum and the seconds that encoding took. A chunk is valid only if its checksum matches.
"""

import math
import struct
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...data.corpus import Part, Span, read_spans
from ...data.lexicon import Ids, Lexicon
from ...huggingface.alignment import Passage
from ...utils.files import digest, writing

CHUNK_WORDS = 8192
# Where a chunk's boundary splits a text, the teacher sees this many more words of it as context.
_CONTEXT_WORDS = 24
_INDEX_RECORD = struct.Struct("<64sd")


class TargetCache:
    def __init__(self, part: Part, folder: Path, width: int) -> None:
        self.part = part
        self._width = width
        stem = part.provenance.token_digest[:32]
        self._targets_path = folder / f"{stem}.targets"
        self._index_path = folder / f"{stem}.index"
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
        return self._targets_path.stat().st_size if self._targets_path.exists() else 0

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
        start, stop = self._row_range(chunk)
        with suppress(OSError, struct.error):
            record = _read(self._index_path, chunk * _INDEX_RECORD.size, _INDEX_RECORD.size)
            checksum, seconds = _INDEX_RECORD.unpack(record)
            content = _read(self._targets_path, start * self._width, (stop - start) * self._width)
            if checksum == digest(projection_fingerprint, chunk, seconds, content).encode():
                return seconds
        return None

    def write_chunk(self, chunk: int, projection_fingerprint: str, targets: NDArray[np.int8], seconds: float) -> None:
        content = targets.tobytes()
        start, _ = self._row_range(chunk)
        _write(self._targets_path, start * self._width, content)
        checksum = digest(projection_fingerprint, chunk, seconds, content).encode()
        _write(self._index_path, chunk * _INDEX_RECORD.size, _INDEX_RECORD.pack(checksum, seconds))

    def memory_map(self) -> None:
        self.targets = np.asarray(np.memmap(self._targets_path, np.int8, "r", shape=(self.words, self._width)))

    def _row_range(self, chunk: int) -> tuple[int, int]:
        return chunk * CHUNK_WORDS, min((chunk + 1) * CHUNK_WORDS, len(self.part.tokens))


def _read(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def _write(path: Path, offset: int, content: bytes) -> None:
    """Write in place. The file is never truncated, because another run may have it memory-mapped."""
    with writing(path):
        path.touch()
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(content)

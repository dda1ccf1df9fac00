"""One corpus's targets on disk, in the order that the teacher reads it.

The order is a shuffle of the texts that is the same for every seed, so any start of it is a fair sample.
It is cut into chunks of equal length. Two files, named for the corpus's tokens, hold them:

.targets  int8, a row for each token
.index    for each chunk, a checksum and the seconds that it took. A chunk counts only if the checksum holds.
"""

import struct
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..data.corpus import Part, Span, read_spans
from ..data.lexicon import Ids, Lexicon
from ..utils.files import digest, writing
from .alignment import Passage

CHUNK_WORDS = 8192
# A text that a chunk's edge cuts is read with so many more words beyond it.
_CONTEXT_WORDS = 24
_RECORD = struct.Struct("<64sd")


class TargetCache:
    def __init__(self, part: Part, folder: Path, width: int) -> None:
        self.part, self._width = part, width
        self._targets_path, self._index_path = (
            folder / f"{part.provenance.tokens[:32]}.{suffix}" for suffix in ("targets", "index")
        )
        self._order = np.random.default_rng(0).permutation(len(part))
        self._ends = np.cumsum(np.diff(part.starts)[self._order])
        self._first_rows = np.empty(len(part), np.int64)
        self._first_rows[self._order] = self._ends - np.diff(part.starts)[self._order]
        self.chunks = 0
        self.targets: Any = None

    @classmethod
    def kept(cls, part: Part, folder: Path, width: int, words: int) -> "TargetCache":
        """The targets that another process has made and checked."""
        lesson = cls(part, folder, width)
        lesson.chunks = -(-words // CHUNK_WORDS)
        lesson.map()
        return lesson

    @property
    def words(self) -> int:
        """How many have targets."""
        return min(self.chunks * CHUNK_WORDS, len(self.part.tokens))

    @property
    def texts(self) -> Ids:
        """Those that have targets. The last to be read may have them only for its start."""
        return np.flatnonzero(self._first_rows < self.words)

    @property
    def bytes_on_disk(self) -> int:
        return self._targets_path.stat().st_size if self._targets_path.exists() else 0

    def rows(self, span: Span) -> slice:
        """Where a whole text's targets are, or would be."""
        first = int(self._first_rows[np.searchsorted(self.part.starts, span.start)])
        return slice(first, first + len(span))

    def first_words(self, count: int) -> Ids:
        """The words whose targets are the first rows."""
        count = min(count, self.words)
        texts = self._order[: np.searchsorted(self._ends, count) + 1]
        return read_spans([self.part.span(text) for text in texts])[0][:count]

    def passages(self, chunk: int, lexicon: Lexicon) -> Sequence[Passage]:
        start, stop = self._bounds(chunk)
        passages = []
        for text in self._order[np.searchsorted(self._ends, start, "right") : np.searchsorted(self._ends, stop) + 1]:
            whole, row = self.part.span(text), int(self._first_rows[text])
            first, last = max(0, start - row), min(len(whole), stop - row)
            before, after = max(0, first - _CONTEXT_WORDS), min(len(whole), last + _CONTEXT_WORDS)
            words, spaces = read_spans([Span(self.part, whole.start + before, whole.start + after)])
            passages.append(Passage.of(lexicon.strings(words)[0], spaces, slice(first - before, last - before)))
        return passages

    def seconds_if_kept(self, chunk: int, projection: str) -> float | None:
        """How long a chunk took to read, if it is on disk and whole."""
        start, stop = self._bounds(chunk)
        with suppress(OSError, struct.error):
            checksum, seconds = _RECORD.unpack(_read(self._index_path, chunk * _RECORD.size, _RECORD.size))
            content = _read(self._targets_path, start * self._width, (stop - start) * self._width)
            if checksum == digest(projection, chunk, seconds, content).encode():
                return seconds
        return None

    def keep(self, chunk: int, projection: str, targets: Any, seconds: float) -> None:
        content = targets.tobytes()
        _write(self._targets_path, self._bounds(chunk)[0] * self._width, content)
        record = _RECORD.pack(digest(projection, chunk, seconds, content).encode(), seconds)
        _write(self._index_path, chunk * _RECORD.size, record)

    def map(self) -> None:
        self.targets = np.asarray(np.memmap(self._targets_path, np.int8, "r", shape=(self.words, self._width)))

    def _bounds(self, chunk: int) -> tuple[int, int]:
        return chunk * CHUNK_WORDS, min((chunk + 1) * CHUNK_WORDS, len(self.part.tokens))


def _read(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def _write(path: Path, offset: int, content: bytes) -> None:
    """In place, and never shortening the file, which another run may have mapped."""
    with writing(path):
        path.touch()
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(content)

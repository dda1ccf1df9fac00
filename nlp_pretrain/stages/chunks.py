"""A stage's output in chunks, so that a kill loses one at most, and a longer run adds to a shorter one's.

The chunks share one file. Its index has each one's place, the seconds that it took, and a checksum.
"""

import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..utils.files import digest, writing

_INDEX_RECORD = struct.Struct("<QQd64s")


class Chunk(NamedTuple):
    content: bytes
    seconds: float


@dataclass(frozen=True)
class ChunkFile:
    path: Path
    # What the chunks depend on, beyond what the folder's key covers.
    version: str = ""

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def read(self, number: int) -> Chunk | None:
        """None if it is missing or damaged."""
        with suppress(OSError, struct.error):
            record = _read(self._index, number * _INDEX_RECORD.size, _INDEX_RECORD.size)
            offset, size, seconds, checksum = _INDEX_RECORD.unpack(record)
            if offset + size <= self.size:
                chunk = Chunk(_read(self.path, offset, size), seconds)
                return chunk if checksum == self._checksum(number, chunk) else None
        return None

    def write(self, number: int, chunk: Chunk, offset: int | None = None) -> None:
        """At the file's end, unless there is an `offset`. The caller must hold the folder's lock."""
        offset = self.size if offset is None else offset
        _write(self.path, offset, chunk.content)
        record = _INDEX_RECORD.pack(offset, len(chunk.content), chunk.seconds, self._checksum(number, chunk))
        _write(self._index, number * _INDEX_RECORD.size, record)

    @property
    def _index(self) -> Path:
        return self.path.with_suffix(".places")

    def _checksum(self, number: int, chunk: Chunk) -> bytes:
        return digest(self.version, number, chunk.seconds, chunk.content).encode()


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

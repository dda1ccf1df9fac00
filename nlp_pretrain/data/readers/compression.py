"""Decompressing a file, whatever its name says."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from typing import IO, Any

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd")
DECOMPRESSION_ERRORS = (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, NotImplementedError)
_BLOCK_SIZE = 1 << 16


class _ConcatenatedStreams(io.RawIOBase):
    """bzip2 or xz streams, one after another, perhaps with zeros between them.

    `bz2.open` and `lzma.open` take a later stream that they can't read for trailing junk, and end the file there.
    """

    def __init__(self, new_decompressor: Callable[[], Any], file: IO[bytes]) -> None:
        self._new_decompressor = new_decompressor
        self._decompressor = new_decompressor()
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = b""
        while not content and len(buffer):
            block = b""
            if self._decompressor.eof:
                if not (block := self._start_of_next_stream()):
                    break
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input and not (block := self._file.read(_BLOCK_SIZE)):
                raise EOFError
            content = self._decompressor.decompress(block, len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def _start_of_next_stream(self) -> bytes:
        start: bytes = self._decompressor.unused_data.lstrip(b"\0")
        while not start and (block := self._file.read(_BLOCK_SIZE)):
            start = block.lstrip(b"\0")
        return start


def _open_streams(new_decompressor: Callable[[], Any], file: IO[bytes]) -> IO[bytes]:
    return io.BufferedReader(_ConcatenatedStreams(new_decompressor, file), _BLOCK_SIZE)


_WINDOW = zstd.DecompressionParameter.window_log_max
# By magic number, since a suffix may be missing or wrong: a download is often decompressed but not renamed.
_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": partial(_open_streams, bz2.BZ2Decompressor),
    rb"\xfd7zXZ\x00": partial(_open_streams, partial(lzma.LZMADecompressor, lzma.FORMAT_XZ)),
    # By default, zstd refuses the windows of over 128 MB that `--long` gives.
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": partial(zstd.open, options={_WINDOW: _WINDOW.bounds()[1]}),
}


def decompressed(file: IO[bytes]) -> IO[bytes]:
    """The file itself, if it is not compressed."""
    start = file.read(10)
    file.seek(0)
    return next((opener(file) for magic, opener in _OPENERS.items() if re.match(magic, start)), file)

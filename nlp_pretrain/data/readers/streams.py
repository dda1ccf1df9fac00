"""From a file's bytes to its lines: compression, encodings and line endings."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, TextIO

from ...errors import InputError, brief
from .records import MAX_TEXT_BYTES, BadLine, Source, check_size

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd")
# Stands in for bytes that can't be decoded. No decoder gives a lone surrogate of its own accord.
UNDECODABLE = "\udcff"
codecs.register_error("nlp_pretrain.mark", lambda error: (UNDECODABLE, error.end))  # type: ignore[attr-defined]

_DECOMPRESSORS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,
}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


@contextmanager
def open_bytes(source: Source) -> Iterator[IO[bytes]]:
    """The file's content, decompressed if its first bytes say so."""
    try:
        with source.path.open("rb") as raw:
            start = raw.read(10)
            raw.seek(0)
            if source.on_open:
                source.on_open(raw)
            opener = next((opener for magic, opener in _DECOMPRESSORS.items() if re.match(magic, start)), None)
            with opener(raw) if opener else raw as stream:
                yield stream
    except EOFError:
        raise InputError(f"{source.name} is incomplete: it is cut off. Copy or download it again.") from None
    except (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        problem = getattr(error, "strerror", None) or f"it is damaged or incomplete ({brief(error)})"
        raise InputError(f"Can't read {source.name}: {problem}.") from None


def first_bytes(source: Source, count: int) -> bytes:
    with open_bytes(source) as stream:
        return stream.read(count)


@contextmanager
def open_text(source: Source) -> Iterator[TextIO]:
    """The file's text, with every line ending read as a newline."""
    encoding = _encoding(first_bytes(source, 4096), source)
    with open_bytes(source) as stream:
        try:
            yield io.TextIOWrapper(stream, encoding=encoding, errors="nlp_pretrain.mark")
        except UnicodeError as error:
            raise InputError(f"Can't read {source.name} as {encoding}: {brief(error)}. See --run.encoding.") from None


def _encoding(start: bytes, source: Source) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    if source.encoding and codecs.lookup(source.encoding).name != "utf-16":
        return source.encoding
    # In UTF-16 without a mark, every other byte of spaces and Latin letters is zero.
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if source.encoding or max(even, odd) > 8 * min(even, odd) + len(start) // 40 + 1:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def read_lines(source: Source) -> Iterator[tuple[int, str]]:
    """Numbered lines, without their endings. Undecodable bytes are marked, for the format to deal with."""
    check = EncodingCheck(source)
    with open_text(source) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_TEXT_BYTES + 1), ""), start=1):
            line = line.removesuffix("\n")
            check_size(line, source, number)
            check.see(line, number)
            # Files that were joined keep their byte-order marks, and DOS ends a file with Ctrl-Z.
            yield number, line.lstrip("\ufeff").removesuffix("\x1a")
    check.finish()


def unless_undecodable(text: str, line: int) -> str | BadLine:
    return BadLine("encoding", line) if UNDECODABLE in text else text


class EncodingCheck:
    """Tells a file in another encoding from one with a few damaged lines."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._lines = self._decoded = self._undecodable = self._first_undecodable = 0

    def see(self, text: str, line: int) -> None:
        self._lines += 1
        if text.isascii():
            return
        if UNDECODABLE not in text:
            self._decoded += 1
            return
        self._undecodable += 1
        self._first_undecodable = self._first_undecodable or line
        if self._undecodable >= 1000:
            self.finish()

    def finish(self) -> None:
        if self._undecodable > max(self._decoded, min(10, self._lines // 10)):
            raise InputError(
                f"{self._source.name}, line {self._first_undecodable}: "
                f"the file is not in {self._source.encoding or 'UTF-8'}.\n"
                "Name its encoding with --run.encoding (cp1252 is usual on Windows), or save it as UTF-8."
            )

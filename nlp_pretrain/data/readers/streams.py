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
from ...utils.encoding import SAMPLE_BYTES, detect_encoding
from .records import MAX_TEXT_BYTES, BadLine, Source, check_size

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd")
# Replaces bytes that can't be decoded. No decoder returns a lone surrogate for valid input. Of the built-in error
# handlers, "replace" can't be told from a real U+FFFD, and "surrogateescape" raises on damaged UTF-16.
UNDECODABLE = "\udcff"
codecs.register_error("nlp_pretrain.mark", lambda error: (UNDECODABLE, error.end))  # type: ignore[attr-defined]

# By magic number, since a suffix may be missing or wrong: a download is often decompressed but not renamed.
_DECOMPRESSORS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,
}


@contextmanager
def open_bytes(source: Source) -> Iterator[IO[bytes]]:
    """The file's content, decompressed if it is compressed."""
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
    encoding = detect_encoding(first_bytes(source, SAMPLE_BYTES), source.encoding)
    with open_bytes(source) as stream:
        try:
            yield io.TextIOWrapper(stream, encoding=encoding, errors="nlp_pretrain.mark")
        except UnicodeError as error:
            raise InputError(f"Can't read {source.name} as {encoding}: {brief(error)}. See --run.encoding.") from None


def read_lines(source: Source) -> Iterator[tuple[int, str]]:
    """Numbered lines, without their endings. Bytes that can't be decoded become `UNDECODABLE`."""
    errors = DecodingErrors(source)
    with open_text(source) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_TEXT_BYTES + 1), ""), start=1):
            line = line.removesuffix("\n")
            check_size(line, source, number)
            errors.count(line, number)
            # Concatenated files keep their byte-order marks, and DOS ends a file with Ctrl-Z.
            yield number, line.lstrip("\ufeff").removesuffix("\x1a")
    errors.check()


def text_or_bad_line(text: str, line: int) -> str | BadLine:
    return BadLine("encoding", line) if UNDECODABLE in text else text


class DecodingErrors:
    """Counts a file's undecodable lines. A few are damage, and are skipped. Many mean a wrong encoding."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._n_lines = 0
        self._n_valid_non_ascii = 0
        self._n_undecodable = 0
        self._first_undecodable = 0

    def count(self, text: str, line: int) -> None:
        self._n_lines += 1
        if text.isascii():
            return
        if UNDECODABLE not in text:
            self._n_valid_non_ascii += 1
            return
        self._n_undecodable += 1
        self._first_undecodable = self._first_undecodable or line
        # So that a large file is refused early.
        if self._n_undecodable >= 1000:
            self.check()

    def check(self) -> None:
        """Refuse the file if undecodable lines outnumber the other non-ASCII ones, and exceed ten or a tenth."""
        if self._n_undecodable > max(self._n_valid_non_ascii, min(10, self._n_lines // 10)):
            raise InputError(
                f"{self._source.name}, line {self._first_undecodable}: "
                f"the file is not in {self._source.encoding or 'UTF-8'}.\n"
                "Name its encoding with --run.encoding (cp1252 is usual on Windows), or save it as UTF-8."
            )

"""From a file's bytes to its lines: read errors, encodings and line endings."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TextIO

from ...errors import InputError, brief
from ...utils.encoding import detect_encoding, error_handler, is_undecodable
from .compression import DECOMPRESSION_ERRORS, decompressed
from .records import MAX_TEXT_BYTES, BadLine, Source, check_size


@contextmanager
def open_bytes(source: Source) -> Iterator[IO[bytes]]:
    """The file's content, decompressed if it is compressed."""
    with open_raw(source) as raw:
        if source.on_open:
            source.on_open(raw)
        with decompressed(raw) as stream:
            yield stream


@contextmanager
def open_raw(source: Source) -> Iterator[IO[bytes]]:
    try:
        with source.member[0].open(source.member[1]) if source.member else source.path.open("rb") as raw:
            yield raw
    except EOFError:
        raise InputError(f"{source.name} is incomplete: it is cut off. Copy or download it again.") from None
    except DECOMPRESSION_ERRORS as error:
        problem = getattr(error, "strerror", None) or f"it is damaged or incomplete ({brief(error)})"
        raise InputError(f"Can't read {source.name}: {problem}.") from None


def first_bytes(source: Source, count: int) -> bytes:
    with open_bytes(source) as stream:
        return stream.read(count)


@contextmanager
def open_text(source: Source, newline: str | None = None) -> Iterator[TextIO]:
    """The file's text, with every line ending read as a newline unless `newline` is empty."""
    encoding = detect_encoding(first_bytes(source, 4), source.encoding)
    with open_bytes(source) as stream:
        try:
            yield io.TextIOWrapper(stream, encoding=encoding, errors=error_handler(encoding), newline=newline)
        except UnicodeError as error:
            raise InputError(
                f"{source.name} is not a text file in {encoding}, or is damaged: {brief(error)}.\n"
                "If it is in another encoding, name that with --run.encoding."
            ) from None


def read_lines(source: Source) -> Iterator[tuple[int, str]]:
    """Numbered lines, without their endings. `is_undecodable` tells those with bytes that can't be decoded."""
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
    return BadLine("encoding", line) if is_undecodable(text) else text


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
        if not is_undecodable(text):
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

"""The readers' input and output types, and the errors that they share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from zipfile import ZipFile, ZipInfo

from ...errors import InputError

MAX_TEXT_BYTES = 64 << 20

# Raw text for the tokenizer, or tokens to use as given.
Text = str | list[str]


@dataclass(frozen=True)
class BadLine:
    """A line with no usable text. In a binary format, `line` is the row's number."""

    reason: str
    line: int
    detail: str = ""
    file_index: int = 0


Record = Text | BadLine


@dataclass(frozen=True)
class Source:
    """A file to read. `name` is the user's path. It differs from `path` for a pipe, which is read from a copy."""

    name: str
    path: Path
    encoding: str | None = None
    text_field: str = "text"
    # Transforms need the blank lines of plain text, which separate its paragraphs.
    keeps_blank_lines: bool = False
    # Called with the raw file whenever it is opened, so that its position can show the progress.
    on_open: Callable[[IO[bytes]], None] | None = None
    # If `path` is a zip archive: the file in it. If that is a workbook: the sheet.
    member: tuple[ZipFile, ZipInfo] | None = None
    sheet: str | None = None
    # The names that lead to it from the folder, glob or archive that the user gave.
    parts: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return self.member[1].file_size if self.member else self.path.stat().st_size


def same_name(name: str, wanted: str) -> bool:
    return name.strip().casefold() == wanted.strip().casefold()


def check_size(text: str, source: Source, line: int) -> None:
    """Refuse a text of over `MAX_TEXT_BYTES` in UTF-8. It is encoded only if its length leaves that in doubt."""
    size = len(text)
    if MAX_TEXT_BYTES // 4 < size <= MAX_TEXT_BYTES and not text.isascii():
        size = len(text.encode(errors="replace"))
    if size > MAX_TEXT_BYTES:
        raise too_long_error(source, line)


def too_long_error(source: Source, line: int) -> InputError:
    return InputError(f"{source.name}, line {line}: a text or line is over the limit of 64 MB.\nBreak it into several.")


def missing_column_error(source: Source, columns: list[str]) -> InputError:
    found = ", ".join(repr(column[:40]) for column in columns[:12])
    return InputError(
        f"{source.name} has no column named {source.text_field!r}. It has {found}.\n"
        "Name the one that holds the text with --run.text_field."
    )

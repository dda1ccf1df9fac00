"""Backing up a file that the user wrote or edited, before a run replaces it."""

from itertools import count
from pathlib import Path

from ..events import Emit, RunWarning
from ..utils.files import digest, write_file


def back_up(path: Path, emit: Emit) -> None:
    """Copy it to the first free `NAME.N.old`, unless one of those has its content already."""
    content = path.read_bytes()
    candidates = (path.with_name(f"{path.name}.{number}.old") for number in count(1))
    backup = next(each for each in candidates if not each.exists() or each.read_bytes() == content)
    write_file(backup, content)
    emit(RunWarning(f"{path} will be replaced. Its content is kept in {backup.name}."))


def with_checksum(body: bytes) -> bytes:
    """A config under a comment with its hash, which shows later whether it has been edited."""
    return f"# Written by nlp-pretrain ({digest(body)[:12]})\n".encode() + body


def prepare_to_write_config(path: Path, content: bytes, emit: Emit) -> bool:
    """Whether to write `content` to `path`.

    If the file is this same content with the user's edits, those stand. Any other file of theirs is backed up.
    """
    present = path.read_bytes() if path.is_file() else b""
    checksum_line, _, body = present.partition(b"\n")
    if not present or present == with_checksum(body):
        return True
    if checksum_line.rstrip() == content.partition(b"\n")[0]:
        return False
    back_up(path, emit)
    return True

"""Never replacing a file that the user wrote, or edited, without keeping it."""

from itertools import count
from pathlib import Path

from ..files import digest, write_file
from ..notices import Caution, Emit


def signed(text: str) -> bytes:
    """A config under a first line that tells whether it has been edited since."""
    body = text.encode()
    return _signature(body) + body


def may_write_config(path: Path, content: bytes, emit: Emit) -> bool:
    """False where the user has edited this same content, whose edits then stand."""
    present = path.read_bytes() if path.is_file() else b""
    heading, _, body = present.partition(b"\n")
    if not present or present == _signature(body) + body:
        return True
    if heading.rstrip() == content.partition(b"\n")[0]:
        return False
    keep_copy(path, emit)
    return True


def keep_copy(path: Path, emit: Emit) -> None:
    content = path.read_bytes()
    copies = (path.with_name(f"{path.name}.{number}.old") for number in count(1))
    copy = next(copy for copy in copies if not copy.exists() or copy.read_bytes() == content)
    write_file(copy, content)
    emit(Caution(f"{path} will be replaced. Its content is kept in {copy.name}."))


def _signature(body: bytes) -> bytes:
    return f"# Written by nlp-pretrain ({digest(body)[:12]})\n".encode()

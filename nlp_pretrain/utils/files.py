"""Atomic file writes, and content hashes."""

import ctypes
import hashlib
import json
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from ..errors import PretrainError

PARTIAL_SUFFIX = ".partial"
# Windows can't replace a file while it is open, as it is for a moment in `report`, `evaluate` or a virus scanner.
REPLACE_PAUSES = (0.1, 0.3, 1.0, 3.0) if os.name == "nt" else ()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an `OSError` while writing `path` into a `PretrainError`."""
    try:
        yield
    except OSError as error:
        raise PretrainError(
            f"Can't write {path}: {error.strerror or error}.\n"
            "Earlier files are intact. Free some space or fix the folder, then run the same command again."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write `path` atomically: to a temporary file beside it, which is synced and then renamed."""
    partial = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    with writing(path):
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)
    _sync_folder(path.parent)


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Write a folder beside `path`, and then put it in its place. No reader ever finds one half written."""
    partial = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    previous = path.with_name(f".{path.name}.previous")
    with writing(path):
        try:
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            yield partial
            for file in filter(Path.is_file, partial.rglob("*")):
                with file.open("rb+") as opened:
                    os.fsync(opened.fileno())
            if not path.exists():
                _replace(partial, path)
            elif not _exchange(partial, path):
                # A crash between these two leaves no folder. The run writes it again when it continues.
                shutil.rmtree(previous, ignore_errors=True)
                _replace(path, previous)
                _replace(partial, path)
            shutil.rmtree(previous, ignore_errors=True)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    _sync_folder(path.parent)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths atomically, where Linux and the file system can. `os` has no call for it."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    at_fdcwd, rename_exchange = -100, 2
    return renameat2 is not None and renameat2(at_fdcwd, bytes(first), at_fdcwd, bytes(second), rename_exchange) == 0


def write_file(path: Path, content: bytes) -> None:
    """Write `path` atomically, unless it has this content already."""
    with suppress(OSError):
        if path.stat().st_size == len(content) and path.read_bytes() == content:
            return
    with replacing(path) as file:
        file.write(content)


def _replace(source: Path, path: Path) -> None:
    for pause in REPLACE_PAUSES:
        with suppress(PermissionError):
            source.replace(path)
            return
        time.sleep(pause)
    source.replace(path)


def _sync_folder(folder: Path) -> None:
    # Makes the rename survive a power cut. Windows and some network mounts can't do it.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def digest(*parts: Any) -> str:
    """The SHA-256 hash of a sequence of bytes and JSON values, in hexadecimal."""
    result = hashlib.sha256()
    for part in parts:
        if not isinstance(part, bytes | memoryview):
            part = json.dumps(part, sort_keys=True, default=repr).encode()
        result.update(hashlib.sha256(part).digest())
    return result.hexdigest()


def format_size(count: float) -> str:
    if count >= 10**18:
        return f"{count / 10**9:.2g} GB"
    for unit, size in (("GB", 10**9), ("MB", 10**6)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count / 1000:,.0f} kB"


def file_digest(path: Path) -> str:
    result = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            result.update(block)
    return result.hexdigest()

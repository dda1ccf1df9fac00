"""The on-disk cache. An entry is a folder that is built once, verified when opened, and shared between runs.

Entries hold the corpus's text, so only their owner can open them.
"""

import json
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import Timeout
from numpy.typing import DTypeLike, NDArray
from platformdirs import user_cache_path

from ..errors import ConfigError
from ..events import Emit, Notice, RunWarning
from ..utils.files import digest, file_digest, writing
from ..utils.locks import locked

# Part of every key. Raise it when the files, or what goes into them, change.
CACHE_VERSION = 1
_MANIFEST = "manifest.json"
_ENTRY_NAME = re.compile(r"([a-z-]+)-[0-9a-f]{32}")
# The kinds of entry that `data` builds.
DATA_KINDS = ("texts", "corpus", "cut", "lexicon", "features", "vectors", "vector-rows")

# Writes an entry's files into a folder, and returns its metadata as JSON values.
Build = Callable[[Path], dict[str, Any]]


def cache_root(folder: str | None) -> Path:
    return Path(os.path.expanduser(folder)) if folder else user_cache_path("nlp-pretrain", appauthor=False)


class CacheEntry:
    """A folder of files, whose manifest has their digests, the metadata, and a checksum of both."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        self.checksum: str = manifest["checksum"]
        self.digests: dict[str, str] = manifest["digests"]
        self.metadata: dict[str, Any] = manifest["facts"]

    def is_intact(self) -> bool:
        return self.checksum == digest(self.digests, self.metadata) and self.digests == _digests(self.folder)

    def array(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        """A file, memory-mapped."""
        path = self.folder / name
        return np.asarray(np.memmap(path, dtype, mode="r")) if path.stat().st_size else np.empty(0, dtype)


class Cache:
    """Entries are named by their kind and a hash of their key. `close` removes this instance's scratch folders."""

    def __init__(self, folder: str | None, emit: Emit) -> None:
        self.emit = emit
        self._cleanup = ExitStack()
        self.root = cache_root(folder)
        try:
            self.root.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.root).close()
        except OSError as error:
            problem = f"Can't write to the cache folder {self.root}: {error.strerror}."
            if folder:
                raise ConfigError(f"{problem}\nChoose another with --run.cache_dir.") from None
            emit(RunWarning(f"{problem} Using a temporary one; to keep a cache, set --run.cache_dir."))
            self.root = Path(tempfile.mkdtemp(prefix="nlp-pretrain-"))
            self._cleanup.callback(shutil.rmtree, self.root, ignore_errors=True)
        self._make_private()
        self._remove_abandoned_scratch()

    def get(self, kind: str, key: Any, build: Build) -> CacheEntry:
        """The entry for a key, built if it is missing or damaged."""
        folder = self._folder(kind, key)
        with self._locked(folder):
            if folder.exists():
                if entry := self.find(kind, key):
                    return entry
                self.emit(RunWarning(f"The cache in {folder} is damaged. Building it again."))
                shutil.rmtree(folder)
            self._build(build).folder.rename(folder)
            return CacheEntry(folder)

    def find(self, kind: str, key: Any) -> CacheEntry | None:
        """The entry for a key, if it is there and intact."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            if (entry := CacheEntry(self._folder(kind, key))).is_intact():
                return entry
        return None

    @contextmanager
    def locked_folder(self, kind: str, key: Any) -> Iterator[Path]:
        """Lock an entry that grows over several runs, and yield its folder. The caller verifies its content."""
        folder = self._folder(kind, key)
        with self._locked(folder):
            folder.mkdir(stat.S_IRWXU, exist_ok=True)
            yield folder

    def has(self, kind: str, key: Any) -> bool:
        return self._folder(kind, key).exists()

    def put(
        self, kind: str, build: Build, key_of: Callable[[CacheEntry], Any] = lambda built: built.checksum
    ) -> CacheEntry:
        """Build an entry whose key is known only afterwards. If the key exists already, that entry is returned."""
        with writing(self.root):
            built = self._build(build)

        def move(folder: Path) -> dict[str, Any]:
            for name in built.digests:
                (built.folder / name).rename(folder / name)
            return built.metadata

        entry = self.get(kind, key_of(built), move)
        shutil.rmtree(built.folder, ignore_errors=True)
        return entry

    def scratch(self) -> Path:
        """A new temporary folder. It stays locked, so that other runs don't remove it as abandoned."""
        with writing(self.root), locked(self.root / "scratch.lock"):
            parent = Path(tempfile.mkdtemp(prefix="nlp-pretrain-scratch-", dir=self.root))
            self._cleanup.callback(shutil.rmtree, parent, ignore_errors=True)
            self._cleanup.enter_context(locked(parent / "lock"))
            (parent / "files").mkdir(stat.S_IRWXU)
        return parent / "files"

    def close(self) -> None:
        self._cleanup.close()

    def entries(self, kinds: Sequence[str]) -> list[Path]:
        """The folders of the entries of these kinds. The cache's folder may also hold the user's own files."""
        return sorted(path for path, kind in self._entry_kinds().items() if kind in kinds)

    def size(self, kinds: Sequence[str]) -> int:
        return sum(path.stat().st_size for folder in self.entries(kinds) for path in folder.rglob("*"))

    def clear(self, kinds: Sequence[str]) -> None:
        """Delete the entries that aren't locked. A running process keeps the files that it has memory-mapped."""
        for folder in self.entries(kinds):
            lock = folder.with_suffix(".lock")
            with writing(folder), suppress(Timeout), locked(lock, timeout=0):
                shutil.rmtree(folder)
                with suppress(OSError):
                    lock.unlink()

    @contextmanager
    def _locked(self, folder: Path) -> Iterator[None]:
        with writing(folder), ExitStack() as stack:
            lock = folder.with_suffix(".lock")
            try:
                stack.enter_context(locked(lock, timeout=2, outwait_lease=False))
            except Timeout:
                self.emit(Notice("Waiting for another run, which is preparing the same corpus"))
                stack.enter_context(locked(lock))
            yield

    def _folder(self, kind: str, key: Any) -> Path:
        """In a folder that several users share, each gets an entry of their own."""
        folder = self.root / f"{kind}-{digest(CACHE_VERSION, key)[:32]}"
        return self._folder(kind, [key, "another user's"]) if _is_another_users(folder) else folder

    def _entry_kinds(self) -> dict[Path, str]:
        names = {path: _ENTRY_NAME.fullmatch(path.name) for path in self.root.iterdir()}
        return {path: name[1] for path, name in names.items() if name and path.is_dir() and not _is_another_users(path)}

    def _make_private(self) -> None:
        """Close the entries, and the default folder, to other users. A folder that the user named keeps its mode."""
        folders = [self.root] if self.root == cache_root(None) else []
        with suppress(OSError):
            folders += [path for path in self._entry_kinds() if not path.is_symlink()]
        for folder in folders:
            # Some file systems have no modes.
            with suppress(OSError):
                if (mode := stat.S_IMODE(folder.stat().st_mode)) & (others := stat.S_IRWXG | stat.S_IRWXO):
                    folder.chmod(mode & ~others)

    def _build(self, build: Build) -> CacheEntry:
        folder = self.scratch()
        metadata = json.loads(json.dumps(build(folder)))
        digests = _digests(folder)
        manifest = {"checksum": digest(digests, metadata), "digests": digests, "facts": metadata}
        (folder / _MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")
        return CacheEntry(folder)

    def _remove_abandoned_scratch(self) -> None:
        with suppress(OSError), locked(self.root / "scratch.lock"):
            for parent in self.root.glob("nlp-pretrain-scratch-*"):
                with suppress(OSError):
                    with locked(parent / "lock", timeout=0, outwait_lease=False):
                        pass
                    shutil.rmtree(parent)


def _is_another_users(folder: Path) -> bool:
    # Another process may remove an entry of our own between the first two looks.
    return folder.is_dir() and not os.access(folder, os.X_OK) and folder.is_dir()


def _digests(folder: Path) -> dict[str, str]:
    return {path.name: file_digest(path) for path in folder.iterdir() if path.name != _MANIFEST}

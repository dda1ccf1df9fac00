"""A folder of results that can be made again: built once, checked when opened, shared between runs."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import DTypeLike, NDArray
from platformdirs import user_cache_path

from ..errors import ConfigError
from ..events import Emit, Notice, RunWarning
from ..utils.files import digest, file_digest, writing

# Part of every key. Raise it when the files, or what goes into them, change.
CACHE_VERSION = 1
_MANIFEST = "manifest.json"
# The kinds of entry that this package makes. Later stages add their own.
DATA_KINDS = ("corpus", "cut", "lexicon", "features", "vectors", "vector-rows")

# Fills a folder with files, and returns facts about them.
Build = Callable[[Path], dict[str, Any]]


def cache_root(folder: str | None) -> Path:
    return Path(os.path.expanduser(folder)) if folder else user_cache_path("nlp-pretrain", appauthor=False)


class Entry:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        self.checksum: str = manifest["checksum"]
        self.digests: dict[str, str] = manifest["digests"]
        self.facts: dict[str, Any] = manifest["facts"]

    def is_whole(self) -> bool:
        return self.checksum == digest(self.digests, self.facts) and self.digests == _digests(self.folder)

    def array(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        """A file, memory-mapped."""
        path = self.folder / name
        return np.asarray(np.memmap(path, dtype, mode="r")) if path.stat().st_size else np.empty(0, dtype)


class Cache:
    """Close it to remove the scratch folders that it gave out."""

    def __init__(self, folder: str | None, emit: Emit) -> None:
        self._emit = emit
        self._cleanup = ExitStack()
        self.root = cache_root(folder)
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.root).close()
        except OSError as error:
            problem = f"Can't write to the cache folder {self.root}: {error.strerror}."
            if folder:
                raise ConfigError(f"{problem}\nChoose another with --run.cache_dir.") from None
            emit(RunWarning(f"{problem} Using a temporary one; to keep a cache, set --run.cache_dir."))
            self.root = Path(tempfile.mkdtemp(prefix="nlp-pretrain-"))
            self._cleanup.callback(shutil.rmtree, self.root, ignore_errors=True)
        self._remove_abandoned_scratch()

    def get(self, kind: str, key: Any, build: Build) -> Entry:
        """The entry for a key, built if it is missing or damaged."""
        folder = self._folder(kind, key)
        with self._locked(folder):
            if folder.exists():
                with suppress(OSError, ValueError, KeyError, TypeError):
                    if (entry := Entry(folder)).is_whole():
                        return entry
                self._emit(RunWarning(f"The cache in {folder} is damaged. Building it again."))
                shutil.rmtree(folder)
            self._build(build).folder.rename(folder)
            return Entry(folder)

    @contextmanager
    def holding(self, kind: str, key: Any) -> Iterator[Path]:
        """The folder of an entry that grows over several runs, and whose owner checks it."""
        folder = self._folder(kind, key)
        with self._locked(folder):
            folder.mkdir(exist_ok=True)
            yield folder

    def has(self, kind: str, key: Any) -> bool:
        return self._folder(kind, key).exists()

    def keep(self, kind: str, build: Build, key_of: Callable[[Entry], Any] = lambda built: built.checksum) -> Entry:
        """Build an entry whose key is known only afterwards. If the cache has that already, it is used."""
        with writing(self.root):
            built = self._build(build)

        def move(folder: Path) -> dict[str, Any]:
            for name in built.digests:
                (built.folder / name).rename(folder / name)
            return built.facts

        entry = self.get(kind, key_of(built), move)
        shutil.rmtree(built.folder, ignore_errors=True)
        return entry

    def scratch(self) -> Path:
        """An empty folder. Its lock tells other runs that it is not abandoned."""
        with writing(self.root), FileLock(self.root / "scratch.lock"):
            holder = Path(tempfile.mkdtemp(prefix="nlp-pretrain-scratch-", dir=self.root))
            self._cleanup.callback(shutil.rmtree, holder, ignore_errors=True)
            self._cleanup.enter_context(FileLock(holder / "lock"))
            (holder / "files").mkdir()
        return holder / "files"

    def close(self) -> None:
        self._cleanup.close()

    def entries(self, kinds: Sequence[str]) -> list[Path]:
        """Only those of known kinds, since the folder may be shared with other things."""
        name = re.compile(rf"({'|'.join(map(re.escape, kinds))})-[0-9a-f]{{32}}")
        return sorted(path for path in self.root.iterdir() if name.fullmatch(path.name) and path.is_dir())

    def size(self, kinds: Sequence[str]) -> int:
        return sum(path.stat().st_size for folder in self.entries(kinds) for path in folder.iterdir())

    def clear(self, kinds: Sequence[str]) -> None:
        """A run in progress keeps what it has mapped, and an entry that is being built is left."""
        for folder in self.entries(kinds):
            lock = folder.with_suffix(".lock")
            with writing(folder), suppress(Timeout), FileLock(lock, timeout=0):
                shutil.rmtree(folder)
                with suppress(OSError):
                    lock.unlink()

    @contextmanager
    def _locked(self, folder: Path) -> Iterator[None]:
        with writing(folder), ExitStack() as stack:
            lock = FileLock(folder.with_suffix(".lock"))
            try:
                stack.enter_context(lock.acquire(timeout=2))
            except Timeout:
                self._emit(Notice("Waiting for another run, which is preparing the same corpus"))
                stack.enter_context(lock)
            yield

    def _folder(self, kind: str, key: Any) -> Path:
        return self.root / f"{kind}-{digest(CACHE_VERSION, key)[:32]}"

    def _build(self, build: Build) -> Entry:
        folder = self.scratch()
        facts = json.loads(json.dumps(build(folder)))
        digests = _digests(folder)
        manifest = {"checksum": digest(digests, facts), "digests": digests, "facts": facts}
        (folder / _MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")
        return Entry(folder)

    def _remove_abandoned_scratch(self) -> None:
        with suppress(OSError), FileLock(self.root / "scratch.lock"):
            for holder in self.root.glob("nlp-pretrain-scratch-*"):
                with suppress(OSError):
                    with FileLock(holder / "lock", timeout=0):
                        pass
                    shutil.rmtree(holder)


def _digests(folder: Path) -> dict[str, str]:
    return {path.name: file_digest(path) for path in folder.iterdir() if path.name != _MANIFEST}

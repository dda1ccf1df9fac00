"""A model's results in the cache, one for each text, so that they outlast any change to the rest of the corpus."""

import sqlite3
import threading
import zlib
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from ..errors import PretrainError
from ..events import ignore
from .cache import Cache

T = TypeVar("T")


class TextCache:
    def __init__(self, cache_dir: str | None, kind: str, key: object) -> None:
        """`key` is all that a result depends on, but for its text."""
        self._cache = Cache(cache_dir, ignore)
        self._entry = kind, key
        self._lock = threading.Lock()

    def find(self, digests: Collection[str]) -> dict[str, bytes]:
        """For those of the texts that have an intact result."""

        def select(database: sqlite3.Connection) -> dict[str, bytes]:
            rows = (database.execute("SELECT * FROM results WHERE text = ?", [each]).fetchone() for each in digests)
            return {text: content for text, content, check in filter(None, rows) if check == _checksum(text, content)}

        return self._transact(select)

    def add(self, results: Mapping[str, bytes]) -> None:
        rows = [(text, content, _checksum(text, content)) for text, content in results.items()]
        self._transact(lambda database: database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", rows))

    def remove(self, digests: Collection[str]) -> None:
        rows = [[each] for each in digests]
        self._transact(lambda database: database.executemany("DELETE FROM results WHERE text = ?", rows))

    def close(self) -> None:
        self._cache.close()

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """A damaged file is put aside, since it may hold answers that were paid for, and a new one is begun."""
        with self._lock, self._cache.locked_folder(*self._entry) as folder:
            path = folder / "texts.sqlite"
            try:
                try:
                    return _transaction(path, work)
                # This one is for a full disk and the like.
                except sqlite3.OperationalError:
                    raise
                except sqlite3.DatabaseError:
                    path.replace(path.with_suffix(".damaged"))
                    return _transaction(path, work)
            except sqlite3.Error as error:
                raise PretrainError(f"The cache {path} can't be used: {error}.\nIf it is damaged, delete it.") from None


def _transaction(path: Path, work: Callable[[sqlite3.Connection], T]) -> T:
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS results (text TEXT PRIMARY KEY, content BLOB, checksum INTEGER)")
        return work(database)


def _checksum(text: object, content: object) -> int:
    return zlib.crc32(content, zlib.crc32(str(text).encode())) if isinstance(content, bytes) else -1

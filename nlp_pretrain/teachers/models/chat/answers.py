"""The cache of a language model's replies. Each is on disk as soon as it has arrived."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from ....config.cache_kinds import ANSWERS_KIND
from ....data.cache import Cache
from ....errors import PretrainError
from ....events import Emit

_WAIT_SECONDS = 60


class Answers:
    def __init__(self, cache_dir: str | None, key: object, emit: Emit) -> None:
        """`key` is all that a reply depends on, but for its text."""
        self._cache = Cache(cache_dir, emit)
        with self._cache.locked_folder(ANSWERS_KIND, key) as folder:
            self._path = folder / "answers.sqlite"
        self._lock = threading.Lock()
        with self._open() as database:
            database.execute("CREATE TABLE IF NOT EXISTS replies (text TEXT PRIMARY KEY, content BLOB, problem BLOB)")

    def find(self, digests: Iterable[str]) -> dict[str, tuple[str, str]]:
        """The content and the problem of those texts that have a reply."""
        with self._open() as database:
            rows = (database.execute("SELECT * FROM replies WHERE text = ?", [each]).fetchone() for each in digests)
            return {text: (content.decode(), problem.decode()) for text, content, problem in filter(None, rows)}

    def add(self, digest: str, content: str, problem: str) -> None:
        with self._open() as database:
            row = digest, content.encode(errors="replace"), problem.encode(errors="replace")
            database.execute("INSERT OR REPLACE INTO replies VALUES (?, ?, ?)", row)

    def remove(self, digests: Iterable[str]) -> None:
        with self._open() as database:
            database.executemany("DELETE FROM replies WHERE text = ?", ([each] for each in digests))

    def close(self) -> None:
        self._cache.close()

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        """One transaction."""
        try:
            with self._lock, closing(sqlite3.connect(self._path, _WAIT_SECONDS)) as database, database:
                yield database
        except sqlite3.Error as error:
            raise PretrainError(
                f"The answers in {self._path} can't be used: {error}.\nIf it is damaged, delete it."
            ) from None

"""Numba's cache on disk, with a checksum in each file.

Numba hands a cached object file to LLVM as it is, and a damaged one aborts the process, or computes wrong results.
"""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from .internals import FunctionCache, IndexDataCacheFile

_CHECKSUM_BYTES = 32


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """A damaged file counts as missing, so the kernel is compiled and saved again."""

    def _dump(self, value: Any) -> bytes:
        # Unpickling ignores what follows the pickle.
        content: bytes = super()._dump(value)
        return content + hashlib.sha256(content).digest()

    def _load_index(self) -> Any:
        try:
            content = Path(self._index_path).read_bytes()
        except FileNotFoundError:
            return {}
        version = pickle.dumps(self._version, protocol=-1)
        return super()._load_index() if content.startswith(version) and _is_intact(content[len(version) :]) else {}

    def _load_data(self, name: str) -> Any:
        content = Path(self._data_path(name)).read_bytes()
        return pickle.loads(content) if _is_intact(content) else None


class _KernelCache(FunctionCache):  # type: ignore[misc]
    def is_empty(self) -> bool:
        with suppress(OSError):
            return not self._cache_file._load_index()
        return False

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first imports and registers all that it can compile, of which a compiled kernel needs nothing."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def checked_cache(function: Callable[..., Any]) -> Any:
    """For a dispatcher's `_cache`. Raises `RuntimeError` if there is no folder that can be written."""
    cache = _KernelCache(function)
    stamp = cache._impl.locator.get_source_stamp()
    cache._cache_file = _CheckedFiles(cache.cache_path, cache._impl.filename_base, stamp)
    return cache


def _is_intact(content: bytes) -> bool:
    return hashlib.sha256(content[:-_CHECKSUM_BYTES]).digest() == content[-_CHECKSUM_BYTES:]

"""Compiling a kernel when it is first called, to code that releases the GIL and is cached on disk."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

import numba

# Values are not promised to be finite, since divergence must stay visible, and sums keep their order. With no
# runtime, kernels can't allocate, and don't pay to count references.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy", "_nrt": False}


def helper(function: Callable[..., Any]) -> Any:
    """For what only kernels call. It is inlined, since a call would copy every array's description."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def kernel(function: Callable[..., Any]) -> Any:
    # Numba's cache notices changes to the kernel's own file only, but goes by this name.
    function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename).parent):x}"
    uncached = compiled = numba.njit(no_cfunc_wrapper=True, **_OPTIONS)(function)
    # Raised where neither the package's folder nor the user's can be written.
    with suppress(RuntimeError):
        compiled = numba.njit(cache=True, no_cfunc_wrapper=True, **_OPTIONS)(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal compiled
        try:
            return compiled(*arguments)
        except Exception:
            # A kernel raises nothing itself, so the cache is damaged or its disk is full.
            compiled = uncached
            return compiled(*arguments)

    return call


@cache
def _checksum(folder: Path) -> int:
    paths = sorted([*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")])
    return zlib.crc32(b"".join(path.read_bytes() for path in paths))

"""Compiling a kernel when it is first called, to code that releases the GIL and is cached on disk."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial, wraps
from pathlib import Path
from traceback import walk_tb
from typing import Any

import numba
from numba.core import event

from ..events import Emit, Notice

# Values are not promised to be finite, since divergence must stay visible, and sums keep their order. With no
# runtime, kernels can't allocate, and don't pay to count references.
_OPTIONS = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_compiler: Any = partial(numba.njit, **_OPTIONS)


def helper(function: Callable[..., Any]) -> Any:
    """For what only kernels call. It is inlined, since a call would copy every array's description."""
    return _compiler(forceinline=True, no_cpython_wrapper=True)(function)


def kernel(function: Callable[..., Any]) -> Any:
    # Numba's cache notices changes to the kernel's own file only, but goes by this name.
    function.__qualname__ += f"_{source_checksum(function):x}"
    uncached = compiled = _compiler()(function)
    # Raised where neither the package's folder nor the user's can be written.
    with suppress(RuntimeError):
        compiled = _compiler(cache=True)(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal compiled
        try:
            return compiled(*arguments)
        except Exception as error:
            modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
            if not any(name.startswith("numba.") for name in modules):
                # From a signal's handler, say. The kernel has run, and must not run again.
                raise
            # The cache is damaged, or its disk is full.
            compiled = uncached
            return compiled(*arguments)

    return call


@contextmanager
def telling_of_compiling(emit: Emit) -> Iterator[None]:
    class Teller(event.Listener):
        has_told = False

        def on_start(self, _: Any) -> None:
            if not self.has_told:
                self.has_told = True
                emit(Notice("Compiling for this processor. It takes about half a minute, and is done only once."))

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", Teller()):
        yield


def source_checksum(function: Callable[..., Any]) -> int:
    """Of all that a kernel may be built from: the files beside its own, and this package."""
    return _checksum(Path(function.__code__.co_filename).parent)


@cache
def _checksum(folder: Path) -> int:
    paths = sorted([*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")])
    return zlib.crc32(b"".join(path.read_bytes() for path in paths))

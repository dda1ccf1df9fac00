"""Compiling a kernel on its first call, to code that releases the GIL and is cached on disk."""

import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, update_wrapper
from pathlib import Path
from traceback import walk_tb
from typing import Any

from ..events import Emit, Event, Notice, RunWarning
from ..utils.files import digest
from .cache import checked_cache
from .internals import VERSIONS, event, njit, register_jitable
from .pipelines import InlinedPipeline, KernelPipeline
from .target import TARGET

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    # Only fused multiply-adds. NaN and infinity must stay visible, and sums must keep their order.
    "fastmath": {"contract"},
    "error_model": "numpy",
    # Without Numba's runtime, kernels can't allocate, and don't pay for reference counting.
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
_JIT_FOLDER = Path(__file__).parent
_PACKAGE = _JIT_FOLDER.parent
# The keys of the checks that have passed in this process.
_passed: set[str] = set()


def inlined(function: Callable[..., Any]) -> Any:
    """Let kernels call this function. It is inlined, since a real call would copy every array's descriptor.

    Unlike `njit`, this does not compile it again for each constant that it is called with.
    """
    return register_jitable(forceinline=True, pipeline_class=InlinedPipeline, **_OPTIONS)(function)


class Kernel:
    """A function that Python calls. It is compiled on its first call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        # Numba's cache only notices changes to the kernel's own file, but it is also keyed by this name.
        function.__qualname__ += f"_{source_checksum(function):x}"
        update_wrapper(self, function)
        self._function = function
        self._dispatcher = njit(pipeline_class=KernelPipeline, **_OPTIONS)(function)
        self._cache = None
        with suppress(RuntimeError):
            self._cache = self._dispatcher._cache = checked_cache(function)

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self._dispatcher(*arguments)
        except Exception as error:
            modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
            if not any(name.startswith("numba.") for name in modules):
                # For example from a signal handler. The kernel has run, and must not run again.
                raise
            # The cache can't be read, or its disk is full.
            self._dispatcher, self._cache = njit(pipeline_class=KernelPipeline, **_OPTIONS)(self._function), None
            return self._dispatcher(*arguments)

    def awaits_cache(self) -> bool:
        """Whether it has never been compiled, and there is a cache to keep the result in."""
        return self._cache is not None and not self._dispatcher.overloads and self._cache.is_empty()


def kernel(function: Callable[..., Any]) -> Any:
    return Kernel(function)


@contextmanager
def announce_compilation(emit: Emit) -> Iterator[None]:
    """Emit one notice if a kernel has to be compiled inside the block."""

    class Listener(event.Listener):
        has_announced = False

        def on_start(self, _: object) -> None:
            if not self.has_announced:
                self.has_announced = True
                emit(_compilation_message())

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield


def _compilation_message() -> Event:
    try:
        checked_cache(kernel)
    except RuntimeError:
        return RunWarning(
            "Compiling for this processor, which takes up to half a minute. Every run will have to, since neither "
            "the package's folder nor the cache folder in your home can be written.\n"
            "To keep the result, set the environment variable NUMBA_CACHE_DIR to a folder that can be."
        )
    return Notice("Compiling for this processor. It takes up to half a minute, and is done only once.")


def check_once(check: Callable[..., None], *arguments: object) -> None:
    """Call `check(*arguments)`, which raises if kernels of its subpackage are wrong, unless it has passed before.

    A pass is recorded as an empty file in Numba's cache folder, named by all that the compiled code depends on and by
    the arguments' reprs. Where no file can be written, only this process remembers it.
    """
    compiler = [*VERSIONS, *TARGET, sys.implementation.cache_tag]
    key = digest(check.__qualname__, repr(arguments), source_checksum(check), compiler)
    if key in _passed:
        return
    marker = None
    # RuntimeError is Numba's, if it finds no folder to write to.
    with suppress(RuntimeError, OSError):
        marker = Path(str(njit(cache=True)(check).stats.cache_path)) / f"{check.__name__}-{key}.passed"
        if marker.exists():
            _passed.add(key)
            return
    check(*arguments)
    _passed.add(key)
    if marker:
        with suppress(OSError):
            marker.touch()


def source_checksum(function: Callable[..., Any]) -> int:
    """A checksum of all that a kernel may be built from: the target, its subpackage (such as engines/), and jit/."""
    return _checksum(Path(function.__code__.co_filename).parent)


def source_files(folder: Path) -> list[Path]:
    """The files that kernels in this folder may be built from."""
    if _PACKAGE in folder.parents:
        folder = _PACKAGE / folder.relative_to(_PACKAGE).parts[0]
    return sorted({*folder.rglob("*.py"), *_JIT_FOLDER.rglob("*.py")})


@cache
def _checksum(folder: Path) -> int:
    return zlib.crc32(b"".join([repr(TARGET).encode(), *(path.read_bytes() for path in source_files(folder))]))

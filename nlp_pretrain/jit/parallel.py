"""Compiling several kernels at once. Numba compiles under the GIL, so forked processes do it, through its cache."""

import gc
import mmap
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from ..utils.processes import available_cpus
from .compiling import Kernel
from .internals import event, global_compiler_lock

# A few large kernels take most of the time, and each process compiles the helpers that they share again.
_MAX_PROCESSES = 4
_Call = tuple[Kernel, tuple[Any, ...]]
_local = threading.local()


def call_or_defer(kernel: Kernel, *arguments: Any) -> None:
    """Inside `compiling_together`, a kernel that has yet to be compiled is called only at the block's end."""
    deferred: list[_Call] | None = getattr(_local, "deferred", None)
    if deferred is None or not kernel.awaits_cache():
        kernel(*arguments)
    else:
        deferred.append((kernel, arguments))


@contextmanager
def compiling_together() -> Iterator[None]:
    """No call that is recorded in the block may be replayed before its end."""
    deferred: list[_Call] = []
    outer, _local.deferred = getattr(_local, "deferred", None), deferred
    try:
        yield
    finally:
        _local.deferred = outer
    first_calls = list({id(call[0]): call for call in deferred}.values())
    n_processes = min(available_cpus(), _MAX_PROCESSES, len(first_calls))
    # Only on Linux is forking safe.
    if n_processes > 1 and sys.platform == "linux":
        _compile_in_processes(first_calls, n_processes)
    for kernel, arguments in deferred:
        kernel(*arguments)


def _compile_in_processes(calls: Sequence[_Call], n_processes: int) -> None:
    """Neighbours share helpers, so each process starts far from the others. What a child fails at is done later."""
    claims = mmap.mmap(-1, len(calls))
    # The listeners hear of it now, and so not from a child.
    event.start_event("numba:compile")
    event.end_event("numba:compile")
    children = []
    try:
        for number in range(1, n_processes):
            with global_compiler_lock, warnings.catch_warnings(), suppress(OSError):
                warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
                parent = os.getpid()
                if not (child := os.fork()):
                    start = len(calls) * (number + 1) // n_processes
                    _run_child(calls, claims, [(start - 1 - step) % len(calls) for step in range(len(calls))], parent)
                children.append(child)
        for index in range(len(calls)):
            _compile_unclaimed(calls, claims, index)
    except BaseException:
        for child in children:
            os.kill(child, signal.SIGKILL)
        raise
    finally:
        for child in children:
            with suppress(ChildProcessError):
                os.waitpid(child, 0)


def _run_child(calls: Sequence[_Call], claims: mmap.mmap, order: Sequence[int], parent: int) -> None:
    try:
        gc.disable()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        # If the parent is killed, its locks and pipes must not stay open here.
        os.closerange(3, 1 << 16)
        for descriptor in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
        for index in order:
            if os.getppid() == parent:
                _compile_unclaimed(calls, claims, index)
    finally:
        os._exit(0)


def _compile_unclaimed(calls: Sequence[_Call], claims: mmap.mmap, index: int) -> None:
    """If two claim one at the same moment, both compile it, which does no harm."""
    if not claims[index]:
        claims[index] = 1
        kernel, arguments = calls[index]
        kernel(*arguments)

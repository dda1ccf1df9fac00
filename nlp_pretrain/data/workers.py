"""Running spaCy in worker processes."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import chain, islice
from typing import Any, TypeVar

from ..errors import PretrainError

Item = TypeVar("Item")
Result = TypeVar("Result")

# spaCy's vocabulary only grows, so a worker is replaced after this many tasks.
TASKS_PER_WORKER = 24

_task: Callable[[Any], Any]


def map_in_workers(
    task: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Generator[tuple[Item, Result], None, None]:
    """Each item with its result, in order, reading only a few items ahead."""
    remaining = iter(items)
    while first := list(islice(remaining, workers + 1)):
        shift = chain(first, islice(remaining, workers * (TASKS_PER_WORKER - 1) - 1))
        # Only a fork inherits the user's pipeline and code, and only on Linux is a fork safe.
        if len(first) == 1 or sys.platform != "linux" or multiprocessing.current_process().daemon:
            yield from ((item, task(item)) for item in shift)
        else:
            yield from _map_in_pool(task, shift, min(workers, len(first)))


def _map_in_pool(task: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Iterator[tuple[Item, Result]]:
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (task,))
    pending: deque[tuple[Item, Future[Result]]] = deque()
    try:
        for item in items:
            with warnings.catch_warnings():
                # The other threads are BLAS's, which is safe across a fork.
                warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
                pending.append((item, pool.submit(_run_task, item)))
            # With one CPU allowed, this process waits rather than read ahead.
            if len(pending) >= 2 * workers - 1:
                done, future = pending.popleft()
                yield done, future.result()
        for done, future in pending:
            yield done, future.result()
    except BrokenProcessPool:
        raise PretrainError("A worker process died, perhaps for lack of memory. Try fewer --run.threads.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(task: Callable[[Any], Any]) -> None:
    global _task
    _task = task
    # The parent decides what a signal means. A worker ends with it, even if it is killed.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_task(item: Any) -> Any:
    return _task(item)

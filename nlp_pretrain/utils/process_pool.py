"""An ordered parallel map over worker processes, for tasks that run spaCy."""

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, TypeVar

from ..errors import PretrainError
from .imports import torch_hidden
from .processes import main_hidden
from .signals import set_stop_handler

Item = TypeVar("Item")
Result = TypeVar("Result")
Task = Callable[[Item], Result]

# Only a forked process inherits the user's pipeline and code, and only on Linux is forking safe.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
# spaCy's vocabulary only grows, so a worker's copy of the task is replaced after this many items.
ITEMS_PER_WORKER = 24
# A spawned worker must import spaCy, which takes about as long as processing this many items.
ITEMS_BEFORE_SPAWNING = 8
# The limit of `ProcessPoolExecutor` on Windows.
_MAX_SPAWNED_WORKERS = 61

# Set in each worker process.
_task: Task[Any, Any]


def map_in_workers(
    task: Task[Item, Result],
    items: Iterable[Item],
    workers: int,
    portable_task: Callable[[], Task[Item, Result] | None] = lambda: None,
    *,
    ahead: int = 0,
) -> Generator[tuple[Item, Result], None, None]:
    """Yield each item with its result, in order, reading at most `2 * workers` items ahead, or `ahead` if forked.

    Where workers can't be forked, they run what `portable_task` returns: the same task, in a form that can be pickled
    and needs no torch. If it returns None, this process does the work.
    """
    remaining = iter(items)
    # A daemon may not start processes.
    if multiprocessing.current_process().daemon:
        yield from _map_serially(task, remaining)
    elif START_METHOD == "fork":
        yield from _map_forked(task, remaining, workers, ahead)
    else:
        yield from _map_serially(task, islice(remaining, ITEMS_BEFORE_SPAWNING))
        head = list(islice(remaining, workers + 1))
        if len(head) > 1 and (portable := portable_task()):
            n_workers = min(workers, len(head), _MAX_SPAWNED_WORKERS)
            yield from _map_in_pool(_ReloadingTask(portable), chain(head, remaining), n_workers)
        else:
            yield from _map_serially(task, chain(head, remaining))


def _map_forked(
    task: Task[Item, Result], items: Iterator[Item], workers: int, ahead: int
) -> Iterator[tuple[Item, Result]]:
    """Use a new pool for every `workers * ITEMS_PER_WORKER` items. `max_tasks_per_child` doesn't work with fork."""
    while head := list(islice(items, workers + 1)):
        group = chain(head, islice(items, workers * (ITEMS_PER_WORKER - 1) - 1))
        if len(head) > 1:
            yield from _map_in_pool(task, group, min(workers, len(head)), ahead)
        else:
            yield from _map_serially(task, group)


class _ReloadingTask:
    """A task that is unpickled again every `ITEMS_PER_WORKER` calls, which is faster than spawning a new worker."""

    def __init__(self, task: Task[Any, Any]) -> None:
        self._pickled = pickle.dumps(task)
        self._reload_every = ITEMS_PER_WORKER
        self._n_calls = 0

    def __call__(self, item: Any) -> Any:
        if self._n_calls % self._reload_every == 0:
            # The first time, this imports spaCy.
            with torch_hidden():
                self._task = pickle.loads(self._pickled)
        self._n_calls += 1
        return self._task(item)


def _map_serially(task: Task[Item, Result], items: Iterable[Item]) -> Iterator[tuple[Item, Result]]:
    return ((item, task(item)) for item in items)


def _map_in_pool(
    task: Task[Item, Result], items: Iterable[Item], workers: int, ahead: int = 0
) -> Iterator[tuple[Item, Result]]:
    context = multiprocessing.get_context(START_METHOD)
    pool = ProcessPoolExecutor(workers, mp_context=context, initializer=_initialize_worker, initargs=(task,))
    pending: deque[tuple[Item, Future[Result]]] = deque()
    try:
        for item in items:
            # Submitting is what starts the workers.
            with _ignore_fork_warning() if START_METHOD == "fork" else main_hidden():
                pending.append((item, pool.submit(_run_task, item)))
            # With one worker, this process doesn't read ahead, so that only one CPU is in use.
            if len(pending) >= max(2 * workers - 1, ahead):
                oldest, future = pending.popleft()
                yield oldest, future.result()
        for oldest, future in pending:
            yield oldest, future.result()
    except BrokenProcessPool:
        raise PretrainError("A worker process died, perhaps for lack of memory. Try fewer --run.threads.") from None
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _ignore_fork_warning() -> Iterator[None]:
    with warnings.catch_warnings():
        # Python warns of forking with threads. The other threads are BLAS's, which is safe across a fork.
        warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
        yield


def _initialize_worker(task: Task[Any, Any]) -> None:
    global _task
    _task = task
    # Its tasks make many small objects with no cycles, which the collector would scan again and again.
    gc.set_threshold(100_000)
    # The parent handles the terminal's signals. A worker exits when the parent does, even if the parent is killed.
    set_stop_handler(signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_task(item: Any) -> Any:
    return _task(item)

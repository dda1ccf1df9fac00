"""Running spaCy in worker processes."""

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
from .processes import main_hidden

Item = TypeVar("Item")
Result = TypeVar("Result")
Task = Callable[[Item], Result]

# Only a fork inherits the user's pipeline and code, and only on Linux is a fork safe.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
# spaCy's vocabulary only grows, so a worker gets a fresh task after this many items.
TASKS_PER_WORKER = 24
# A spawned worker must import spaCy, which takes about as long as this many items.
ITEMS_BEFORE_SPAWNING = 8
# Windows can wait on no more.
_MAX_SPAWNED = 61

_task: Task[Any, Any]


def map_in_workers(
    task: Task[Item, Result],
    items: Iterable[Item],
    workers: int,
    portable_task: Callable[[], Task[Item, Result] | None] = lambda: None,
) -> Generator[tuple[Item, Result], None, None]:
    """Each item with its result, in order, reading only a few items ahead.

    Where workers can't be forked, they run what `portable_task` gives: the same task, in a form that can be pickled
    and needs no torch. If there is none, this process does the work.
    """
    remaining = iter(items)
    if multiprocessing.current_process().daemon:
        yield from _map_here(task, remaining)
    elif START_METHOD == "fork":
        while first := list(islice(remaining, workers + 1)):
            shift = chain(first, islice(remaining, workers * (TASKS_PER_WORKER - 1) - 1))
            yield from _map_in_pool(task, shift, min(workers, len(first))) if first[1:] else _map_here(task, shift)
    else:
        yield from _map_here(task, islice(remaining, ITEMS_BEFORE_SPAWNING))
        first = list(islice(remaining, workers + 1))
        if first[1:] and (portable := portable_task()):
            count = min(workers, len(first), _MAX_SPAWNED)
            yield from _map_in_pool(_Renewed(portable), chain(first, remaining), count)
        else:
            yield from _map_here(task, chain(first, remaining))


class _Renewed:
    """A task that is unpickled afresh now and then, since spawning another worker would take too long."""

    def __init__(self, task: Task[Any, Any]) -> None:
        self._pickled, self._lifetime, self._calls = pickle.dumps(task), TASKS_PER_WORKER, 0

    def __call__(self, item: Any) -> Any:
        if self._calls % self._lifetime == 0:
            self._task = pickle.loads(self._pickled)
        self._calls += 1
        return self._task(item)


def _map_here(task: Task[Item, Result], items: Iterable[Item]) -> Iterator[tuple[Item, Result]]:
    return ((item, task(item)) for item in items)


def _map_in_pool(task: Task[Item, Result], items: Iterable[Item], workers: int) -> Iterator[tuple[Item, Result]]:
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context(START_METHOD), _start_worker, (task,))
    pending: deque[tuple[Item, Future[Result]]] = deque()
    try:
        for item in items:
            with _quiet_fork() if START_METHOD == "fork" else main_hidden():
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


@contextmanager
def _quiet_fork() -> Iterator[None]:
    with warnings.catch_warnings():
        # The other threads are BLAS's, which is safe across a fork.
        warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
        yield


def _start_worker(task: Task[Any, Any]) -> None:
    global _task
    _task = task
    if isinstance(task, _Renewed):
        # Thinc would import it, at a cost of seconds and hundreds of megabytes in each worker.
        sys.modules["torch"] = None  # type: ignore[assignment]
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

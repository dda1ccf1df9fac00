"""The threads that share a step's work. The result must not depend on which thread takes which task."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from .calls import Phase
    from .work_queue import WorkQueue

Item = TypeVar("Item")


class ThreadPool:
    """`size` threads, counting the caller's. The others start when first needed, and sleep when long idle."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._workers: list[threading.Thread] = []
        self._wakeup = threading.Condition()
        self._deferred: Callable[[], None] | None = None

    def run(self, phase: "Phase", meanwhile: Callable[[], Any] = lambda: None) -> Any:
        """Run a phase's tasks. The calling thread first runs `meanwhile`, whose result is returned."""
        self._queue.submit(phase)
        self._wake_workers(phase.n_tasks)
        try:
            return meanwhile()
        finally:
            self._queue.finish()

    def prefetch(self, items: Iterator[Item], count: int = 1) -> Iterator[Item]:
        """The same items. While the newest is in use, `run_deferred` may draw `count` more, in no serial time."""
        ahead = deque(islice(items, 1))
        try:
            while ahead:
                if len(ahead) == 1:
                    self._deferred = lambda: ahead.extend(islice(items, count))
                yield ahead.popleft()
                self.run_deferred()
        finally:
            self._deferred = None

    def run_deferred(self) -> None:
        """For the `meanwhile` of a phase whose many tasks keep the other threads busy."""
        deferred, self._deferred = self._deferred, None
        if deferred:
            deferred()

    def close(self) -> None:
        if not self._workers:
            return
        with self._wakeup:
            self._queue.close()
            self._wakeup.notify_all()
        for worker in self._workers:
            worker.join()

    @cached_property
    def _queue(self) -> "WorkQueue":
        # This imports Numba, which the generic engine and a GPU do without.
        from .work_queue import WorkQueue

        return WorkQueue()

    def _wake_workers(self, n_tasks: int) -> None:
        while len(self._workers) < min(self.size - 1, n_tasks):
            worker = threading.Thread(target=self._run_worker, args=[len(self._workers) + 1], daemon=True)
            worker.start()
            self._workers.append(worker)
        with self._wakeup:
            self._wakeup.notify(n_tasks)

    def _run_worker(self, thread: int) -> None:
        queue = self._queue
        while not queue.is_closed:
            queue.work(thread)
            with self._wakeup:
                if not (queue.is_closed or queue.has_tasks):
                    self._wakeup.wait()

"""The threads that share a step's work. The result must not depend on which thread takes which task."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from .calls import Phase
    from .work_queue import WorkQueue

Item = TypeVar("Item")
Result = TypeVar("Result")


class ThreadPool:
    """`size` threads, counting the caller's. The others start when first needed, and sleep when long idle."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._workers: list[threading.Thread] = []
        self._wakeup = threading.Condition()

    def run(self, phase: "Phase", meanwhile: Callable[[], Any] = lambda: None) -> Any:
        """Run a phase's tasks. The calling thread first runs `meanwhile`, whose result is returned."""
        self._queue.submit_phase(phase)
        self._wake_workers(len(phase.addresses))
        try:
            return meanwhile()
        finally:
            self._queue.finish()

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Run a Python function on each item. It should release the GIL for most of its time."""
        results: list[Any] = [None] * len(items)
        errors: list[BaseException] = []

        def run_task(index: int) -> None:
            try:
                results[index] = task(items[index])
            except BaseException as error:
                errors.append(error)

        self._queue.submit_function(run_task, len(items))
        self._wake_workers(len(items))
        self._queue.finish()
        if errors:
            raise errors[0]
        return results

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

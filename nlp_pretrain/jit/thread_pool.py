"""The threads that share a step. Which of them takes which task must not matter to the result."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from .calls import Phase

Item = TypeVar("Item")
Result = TypeVar("Result")


class ThreadPool:
    """The calling thread is one of them. The others start when first needed, and sleep when long idle."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._helpers: list[threading.Thread] = []
        self._posted, self._is_closed = threading.Condition(), False
        # What is on the board: a phase, kept alive here, or a function of a task's number.
        self._current: Any = None

    def run(self, phase: "Phase", meanwhile: Callable[[], Any] = lambda: None) -> Any:
        """The calling thread joins in after `meanwhile`, whose result is returned."""
        self._post(phase, phase.addresses.ctypes.data, len(phase.addresses))
        try:
            return meanwhile()
        finally:
            self._finish()

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """For tasks that need Python, and release the GIL for most of their time."""
        results: list[Any] = [None] * len(items)
        errors: list[BaseException] = []

        def run(index: int) -> None:
            try:
                results[index] = task(items[index])
            except BaseException as error:
                errors.append(error)

        self._post(run, 0, len(items))
        self._finish()
        if errors:
            raise errors[0]
        return results

    def close(self) -> None:
        with self._posted:
            self._is_closed = True
            self._posted.notify_all()
        for helper in self._helpers:
            self._tickets.close(self._board)
            helper.join()

    @cached_property
    def _tickets(self) -> Any:
        # Importing it imports Numba, which a run on a GPU does without.
        from . import tickets

        return tickets

    @cached_property
    def _board(self) -> Any:
        return self._tickets.new_board()

    def _post(self, current: Any, address: int, count: int) -> None:
        self._current = current
        self._tickets.post(self._board, address, count)
        while len(self._helpers) < min(self.size - 1, count):
            helper = threading.Thread(target=self._help, args=[len(self._helpers) + 1], daemon=True)
            helper.start()
            self._helpers.append(helper)
        with self._posted:
            self._posted.notify(count)

    def _finish(self) -> None:
        while self._work(0) != self._tickets.FINISHED:
            pass
        self._tickets.check(self._board)

    def _help(self, thread: int) -> None:
        while not self._is_closed:
            self._work(thread)
            with self._posted:
                if not (self._is_closed or self._tickets.has_tickets(self._board)):
                    self._posted.wait()

    def _work(self, thread: int) -> int:
        n_done = 0
        while (index := self._tickets.work(self._board, thread, n_done)) >= 0:
            self._current(index)
            n_done = 1
        return index

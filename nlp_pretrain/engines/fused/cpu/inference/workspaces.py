"""Each thread's buffers. Any number of threads may ask for one, and wait until one is free."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import LifoQueue
from typing import Generic, TypeVar

Workspace = TypeVar("Workspace")
Item = TypeVar("Item")


class Workspaces(Generic[Workspace]):
    def __init__(self, build: Callable[[int], Workspace], size: int) -> None:
        """`build` is given an index below `size`, when that workspace is first needed."""
        self._build = build
        self._size = size
        self._built: dict[int, Workspace] = {}
        self._free: LifoQueue[int] = LifoQueue()
        for index in reversed(range(size)):
            self._free.put(index)

    def run(self, work: Callable[[Workspace, Item], None], items: Sequence[Item]) -> None:
        def run_one(item: Item) -> None:
            index = self._free.get()
            try:
                if index not in self._built:
                    self._built[index] = self._build(index)
                work(self._built[index], item)
            finally:
                self._free.put(index)

        if min(self._size, len(items)) < 2:
            for item in items:
                run_one(item)
            return
        # No thread outlives the call, so the process may be forked.
        with ThreadPoolExecutor(min(self._size, len(items))) as threads:
            list(threads.map(run_one, items))

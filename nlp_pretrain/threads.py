"""How many CPUs there are to use, and the threads and processes that use them."""

import itertools
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def available_cpus() -> int:
    """The CPUs that this process may use, by its affinity and its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([count, *cpu_quotas(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup"))])


def cpu_quotas(root: Path, membership: Path) -> Iterator[int]:
    """The quotas, in whole CPUs, of the process's control group and those above it."""
    groups = {Path()}
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            groups.update([group, *group.parents])
    for group in groups:
        version_1 = [root / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([root / group / "cpu.max"], version_1):
            # No limit is spelt "max" in version 2 and -1 in version 1.
            with suppress(OSError, ValueError):
                quota, period = (int(word) for file in files for word in file.read_text().split())
                if quota > 0:
                    yield math.ceil(quota / period)


@contextmanager
def main_hidden() -> Iterator[None]:
    """A spawned process would run the caller's script again, and with it the call that starts the workers."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


class Team:
    """Threads for tasks that release the GIL. The calling thread is one of them."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._helpers = ThreadPoolExecutor(max(1, size - 1), thread_name_prefix="nlp-pretrain")

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Run `task` on each item. Which thread takes which must not matter to the result."""
        results: list[Any] = [None] * len(items)
        tickets = itertools.count()

        def work() -> None:
            while (index := next(tickets)) < len(items):
                results[index] = task(items[index])

        helping = [self._helpers.submit(work) for _ in range(min(self.size, len(items)) - 1)]
        try:
            work()
        finally:
            wait(helping)
        for helper in helping:
            helper.result()
        return results

    def run(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        return self.map(lambda task: task(), tasks)

    def close(self) -> None:
        self._helpers.shutdown()

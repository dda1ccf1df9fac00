"""The available CPUs and memory, and spawning processes."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

import psutil


def available_cpus() -> int:
    """How many CPUs this process may use, given its affinity and its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([count, *cpu_quotas(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup"))])


def memory_limit() -> int:
    """The most bytes that this process could get: the machine's memory and swap, its container's, or its `ulimit`."""
    limits = [psutil.virtual_memory().total + psutil.swap_memory().total]
    root = Path("/sys/fs/cgroup")
    for group in _cgroups(Path("/proc/self/cgroup")):
        for file in (root / group / "memory.max", root / "memory" / group / "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int(file.read_text()))
    if sys.platform.startswith(("linux", "freebsd")):
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def _cgroups(membership: Path) -> set[Path]:
    groups = {Path()}
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            groups.update([group, *group.parents])
    return groups


def cpu_quotas(root: Path, membership: Path) -> Iterator[int]:
    """The quotas, in whole CPUs, of the process's cgroup and its ancestors."""
    for group in _cgroups(membership):
        version_1 = [root / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([root / group / "cpu.max"], version_1):
            # No limit is spelt "max" in cgroup v2 and -1 in v1.
            with suppress(OSError, ValueError):
                quota, period = (int(word) for file in files for word in file.read_text().split())
                if quota > 0:
                    yield math.ceil(quota / period)


@contextmanager
def main_hidden() -> Iterator[None]:
    """Keep a process that is spawned in this context from importing the caller's script.

    A script with no `if __name__ == "__main__"` guard would otherwise run again in it, and start more processes.
    """
    main = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main

"""The clock of time budgets and speeds. It stands still while the process is suspended or the machine sleeps.

No system clock does that: all run on after SIGSTOP and in a paused container, and Windows's does in sleep too. So a
thread wakes at short intervals. Where it wakes far too late, and the process has used no processor time that explains
it, the process was not running.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_TICK_SECONDS = 0.1
# A shorter gap between ticks may be only a busy machine.
_MIN_SUSPENSION_SECONDS = 1.0


@dataclass(frozen=True)
class _Tick:
    wall: float
    cpu: float
    # The total until this tick.
    suspended: float

    def next(self) -> "_Tick":
        wall, cpu = time.monotonic(), time.process_time()
        # A long call that holds the GIL delays a tick too, but uses the processor meanwhile.
        idle = (wall - self.wall) - (cpu - self.cpu)
        return _Tick(wall, cpu, self.suspended + (idle if idle > _MIN_SUSPENSION_SECONDS else 0.0))


class _Monitor:
    """Only its thread writes while it runs, and in one assignment, so readers need no lock."""

    def __init__(self) -> None:
        self.is_running = False
        self._tick = _Tick(0.0, 0.0, 0.0)

    @property
    def suspended(self) -> float:
        # After a suspension, the caller may wake before the thread does.
        return (self._tick.next() if self.is_running else self._tick).suspended

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()

        def tick() -> None:
            while not stop.wait(_TICK_SECONDS):
                self._tick = self._tick.next()
            self._tick = self._tick.next()

        self._tick = _Tick(time.monotonic(), time.process_time(), self._tick.suspended)
        self.is_running = True
        thread = threading.Thread(target=tick, name="nlp-pretrain-clock", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            self.is_running = False


_monitor = _Monitor()
if hasattr(os, "register_at_fork"):
    # A fork has no copy of the thread.
    os.register_at_fork(after_in_child=lambda: setattr(_monitor, "is_running", False))


def now() -> float:
    """`time.perf_counter`, less `suspended_seconds`."""
    return time.perf_counter() - _monitor.suspended


def suspended_seconds() -> float:
    """How long this process has been suspended within `excluding_suspensions`."""
    return _monitor.suspended


@contextmanager
def excluding_suspensions() -> Iterator[None]:
    """It may be nested. No thread is left when the outermost context ends."""
    if _monitor.is_running:
        yield
    else:
        with _monitor.running():
            yield

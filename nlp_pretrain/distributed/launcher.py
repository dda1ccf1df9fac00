"""Spawning `run.workers` ranks on this machine.

The calling process is not a rank. It passes their events to its observer, forwards its signals to them, and makes
sure that they all exit.

torch's launchers don't fit a library that prints nothing: they log to stderr as they end a rank. They also tell a
rank of its parent's death by SIGINT, on Linux only, which a rank that is stuck in training never acts on.
"""

import math
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from multiprocessing.connection import wait
from pathlib import Path

from ..errors import PretrainError
from ..events import Emit, TrainingStarted
from ..utils.signals import DeferredSignals
from . import timeouts
from .environment import RankInfo
from .failures import RESUME_ADVICE, ConnectionLost
from .worker import RankFunction, Result, WorkerProcess


def spawn_ranks(function: RankFunction[Result], *, world_size: int, hang_seconds: float, observer: Emit) -> Result:
    """Run `function` on each rank. Returns the lowest rank's result, or raises its error."""
    with ExitStack() as stack:
        store_path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nlp-pretrain-"))) / "store"
        workers = []
        for rank in range(world_size):
            rank_info = RankInfo(rank=rank, local_rank=rank, world_size=world_size, store_path=store_path)
            worker = WorkerProcess(function, rank_info)
            stack.callback(worker.kill)
            workers.append(worker)
        _supervise(workers, _HeartbeatMonitor(store_path, hang_seconds), observer, stack)
        results = [worker.result for worker in workers if worker.result is not None]
        # A lost connection is only the effect of another rank's failure.
        result = next((each for each in results if not isinstance(each, ConnectionLost)), results[0])
        if isinstance(result, PretrainError):
            raise result
        return result


class _HeartbeatMonitor:
    """Detects that all ranks hang at once, which their own watchdogs can't. Each heartbeat grows the store's file."""

    def __init__(self, store_path: Path, hang_seconds: float) -> None:
        self._store_path = store_path
        # Longer than the ranks' own limit, since they can name the one that hangs.
        self._limit = hang_seconds + 3 * timeouts.GRACE_PERIOD
        self._size = 0
        self._seconds_unchanged = 0.0

    def check(self) -> None:
        """Call it after each poll interval in which no rank sent anything."""
        size = self._store_path.stat().st_size
        self._seconds_unchanged = self._seconds_unchanged + timeouts.POLL_INTERVAL if size == self._size else 0.0
        self._size = size
        if self._seconds_unchanged > self._limit:
            raise PretrainError(f"No worker has answered for {self._limit:g} seconds.\n{RESUME_ADVICE}")


def _supervise(
    workers: Sequence[WorkerProcess[Result]], heartbeats: _HeartbeatMonitor, observer: Emit, stack: ExitStack
) -> None:
    """Until all workers have exited, or one has a result and the others have had time to exit."""
    signals = DeferredSignals()
    is_training = False
    has_forwarded_signal = False
    deadline = math.inf
    while (running := [worker for worker in workers if not worker.is_finished]) and time.monotonic() < deadline:
        ready = wait([handle for worker in running for handle in worker.wait_handles], timeouts.POLL_INTERVAL)
        if is_training and not ready:
            heartbeats.check()
        for worker in running:
            for event in worker.receive():
                if isinstance(event, TrainingStarted):
                    # From now on there is something to save, so a signal must not end this process at once.
                    stack.enter_context(signals)
                    is_training = True
                observer(event)
        if signals.received and not has_forwarded_signal:
            has_forwarded_signal = True
            for worker in running:
                worker.send_signal(signals.received)
        for worker in workers:
            if worker.result is not None:
                is_training = False
                has_failed = isinstance(worker.result, PretrainError)
                seconds = 2 * timeouts.GRACE_PERIOD if has_failed else timeouts.CLEAN_EXIT
                deadline = min(deadline, time.monotonic() + seconds)

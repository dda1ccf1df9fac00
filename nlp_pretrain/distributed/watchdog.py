"""Detecting that a rank has failed or hangs, whatever this rank's main thread is doing.

A collective can't tell a peer that hangs from one with an hour's tokenising to do, so none has a timeout. Instead,
each rank increments a heartbeat counter in the store, and monitors the next rank's counter and its own progress.
The first failure is written to the store, where all ranks read it.
"""

from __future__ import annotations

import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch.distributed as dist

from ..config.schema import HANG_SECONDS
from ..errors import PretrainError, brief
from . import timeouts
from .environment import RankInfo, is_under_torchrun
from .failures import RESUME_ADVICE, ConnectionLost, Failure

_FAILURE_KEY = "failure"
_FRAMES_SHOWN = 4
_HANG_ADVICE = f"{RESUME_ADVICE} If it was only slow, raise --run.hang_seconds."


class Watchdog:
    """Time is counted in poll intervals and not by the clock, so a job that is suspended as a whole has not hung."""

    def __init__(self, store: dist.Store, rank_info: RankInfo, abort: Callable[[Failure], None]) -> None:
        """Start watching the calling thread. `abort` is called if it has not stopped us soon after a failure."""
        self.hang_seconds: float = HANG_SECONDS
        self._store = store
        self._rank = rank_info.rank
        self._next_rank = (rank_info.rank + 1) % rank_info.world_size
        self._abort = abort
        self._watched_thread = threading.get_ident()
        self._torchrun_pid = os.getppid() if is_under_torchrun() else None
        self._is_monitoring = False
        self._seconds_since_progress = 0.0
        self._seconds_since_peer_heartbeat = 0.0
        self._seconds_since_store_reply = 0.0
        self._own_failure: Failure | None = None
        self._first_failure: Failure | None = None
        self._wake_up = threading.Event()
        self._first_failure_known = threading.Event()
        self._stopped = threading.Event()
        # Two threads, since a call to the store may itself never return.
        self._threads = [threading.Thread(target=loop, daemon=True) for loop in (self._store_loop, self._timeout_loop)]
        for thread in self._threads:
            thread.start()

    def record_progress(self) -> None:
        self._seconds_since_progress = 0.0

    @contextmanager
    def monitoring(self, is_enabled: bool) -> Iterator[None]:
        """Turn the limit on the watched thread's progress on or off. The heartbeats go on either way."""
        was_enabled = self._is_monitoring
        self.record_progress()
        self._is_monitoring = is_enabled
        try:
            yield
        finally:
            self.record_progress()
            self._is_monitoring = was_enabled

    def report_failure(self, failure: Failure) -> Failure:
        """Tell the other ranks. Returns the run's first failure, of which later ones are only effects."""
        self._own_failure = self._own_failure or failure
        self._wake_up.set()
        self._first_failure_known.wait(timeouts.GRACE_PERIOD / 2)
        return self._first_failure or self._own_failure

    def stop(self) -> None:
        self._stopped.set()
        self._wake_up.set()
        for thread in self._threads:
            thread.join(timeouts.GRACE_PERIOD)

    def _store_loop(self) -> None:
        """Exchange heartbeats until any rank fails, and then agree on the first failure."""
        store = self._store
        last_peer_count = 0
        try:
            while not (self._own_failure or store.check([_FAILURE_KEY])):
                store.add(f"heartbeat/{self._rank}", 1)
                peer_count = store.add(f"heartbeat/{self._next_rank}", 0)
                if peer_count != last_peer_count:
                    last_peer_count = peer_count
                    self._seconds_since_peer_heartbeat = 0.0
                self._seconds_since_store_reply = 0.0
                self._wake_up.wait(timeouts.POLL_INTERVAL)
                if self._stopped.is_set():
                    return
            if self._own_failure:
                first = store.compare_set(_FAILURE_KEY, "", pickle.dumps(self._own_failure))
            else:
                first = store.get(_FAILURE_KEY)
            self._first_failure = pickle.loads(first)
        except RuntimeError as error:
            host = f"the machine that hosts the rendezvous ({brief(error, 200)})"
            self._first_failure = self._own_failure or self._lost_contact(host)
        self._first_failure_known.set()

    def _timeout_loop(self) -> None:
        interval = timeouts.POLL_INTERVAL
        while not self._stopped.wait(interval):
            if self._is_monitoring:
                self._seconds_since_progress += interval
            self._seconds_since_peer_heartbeat += interval
            self._seconds_since_store_reply += interval
            if failure := self._first_failure or self._own_failure or self._detect_failure():
                failure = self.report_failure(failure)
                if not self._stopped.wait(timeouts.GRACE_PERIOD):
                    self._abort(failure)

    def _detect_failure(self) -> Failure | None:
        limit = self.hang_seconds
        if self._torchrun_pid not in (None, os.getppid()):
            return self._lost_contact("its launcher, which has ended")
        if self._seconds_since_progress > limit + timeouts.STUCK_MARGIN:
            stack = "".join(traceback.format_stack(sys._current_frames()[self._watched_thread], _FRAMES_SHOWN))
            error = PretrainError(
                f"Worker {self._rank} has been stuck for {limit:g} seconds, at:\n{stack}{_HANG_ADVICE}"
            )
            return Failure(error=error, reporting_rank=self._rank)
        if self._seconds_since_peer_heartbeat <= limit:
            return None
        if self._seconds_since_store_reply > limit / 2:
            return self._lost_contact(f"the others, for {limit:g} seconds")
        error = PretrainError(f"Worker {self._next_rank} has not answered for {limit:g} seconds.\n{_HANG_ADVICE}")
        return Failure(error=error, reporting_rank=self._rank, unresponsive_rank=self._next_rank)

    def _lost_contact(self, whom: str) -> Failure:
        error = ConnectionLost(f"Worker {self._rank} lost contact with {whom}.\n{RESUME_ADVICE}")
        return Failure(error=error, reporting_rank=self._rank)

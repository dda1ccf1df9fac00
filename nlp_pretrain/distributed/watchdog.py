"""Noticing that a worker has failed, whatever this one's main thread is doing.

A collective can't tell a peer that hangs from one with an hour's tokenising to do, so none has a time limit.
Instead each worker keeps a pulse in the store, and watches the next worker's pulse and its own progress.
"""

import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..config.schema import HANG_SECONDS
from ..errors import PretrainError, brief
from .environment import RankInfo
from .failures import GO_ON, Failure, Lost

TICK = 0.25
# How long the main thread has to end by itself, once the run has failed.
GRACE_SECONDS = 2.0
# On a GPU, waiting for a worker that is gone looks like being stuck, so its silence must be noticed first.
_SILENCE_HEAD_START = 4 * TICK
_FAILURE = "failure"
_FRAMES_SHOWN = 4
_RAISE_LIMIT = "If it was only slow, raise --run.hang_seconds."


class Watchdog:
    """Time is counted in ticks and not by the clock, so a job that is suspended as a whole has not hung."""

    def __init__(
        self, store: Any, rank_info: RankInfo, is_orphan: Callable[[], bool], abandon: Callable[[Failure], None]
    ):
        self.limit: float = HANG_SECONDS
        self._store, self._rank, self._next = store, rank_info.rank, (rank_info.rank + 1) % rank_info.size
        self._is_orphan, self._abandon, self._watched_thread = is_orphan, abandon, threading.get_ident()
        self._is_timed = False
        # Seconds since this worker's last beat, the next one's last pulse, and the store's last answer.
        self._idle = self._silent = self._unanswered = 0.0
        self._own: Failure | None = None
        self._earliest: Failure | None = None
        self._wake, self._settled, self._stopped = (threading.Event() for _ in range(3))
        # Two threads, since a call to the store may itself never return.
        self._threads = [threading.Thread(target=task, daemon=True) for task in (self._listen, self._judge)]
        for thread in self._threads:
            thread.start()

    def heartbeat(self) -> None:
        self._idle = 0.0

    @contextmanager
    def timed(self, is_timed: bool) -> Iterator[None]:
        before, self._idle, self._is_timed = self._is_timed, 0.0, is_timed
        try:
            yield
        finally:
            self._idle, self._is_timed = 0.0, before

    def settle(self, own: Failure) -> Failure:
        """Tell the others of a failure. Returns the run's earliest, of which later ones are only effects."""
        self._own = self._own or own
        self._wake.set()
        self._settled.wait(GRACE_SECONDS / 2)
        return self._earliest or self._own

    def stop(self) -> None:
        self._stopped.set()
        self._wake.set()
        for thread in self._threads:
            thread.join(GRACE_SECONDS)

    def _listen(self) -> None:
        store, pulse = self._store, 0
        try:
            while not (self._own or store.check([_FAILURE])):
                store.add(f"pulse/{self._rank}", 1)
                if pulse != (pulse := store.add(f"pulse/{self._next}", 0)):
                    self._silent = 0.0
                self._unanswered = 0.0
                self._wake.wait(TICK)
                if self._stopped.is_set():
                    return
            earliest = store.compare_set(_FAILURE, "", pickle.dumps(self._own)) if self._own else store.get(_FAILURE)
            self._earliest = pickle.loads(earliest)
        except RuntimeError as error:
            self._earliest = self._own or self._lost(f"the machine where the workers meet ({brief(error, 200)})")
        self._settled.set()

    def _judge(self) -> None:
        while not self._stopped.wait(TICK):
            self._idle += TICK * self._is_timed
            self._silent += TICK
            self._unanswered += TICK
            if failure := self._earliest or self._own or self._diagnose():
                failure = self.settle(failure)
                if not self._stopped.wait(GRACE_SECONDS):
                    self._abandon(failure)

    def _diagnose(self) -> Failure | None:
        rank, limit = self._rank, self.limit
        if self._is_orphan():
            return self._lost("its launcher, which has ended")
        if self._idle > limit + _SILENCE_HEAD_START:
            stack = traceback.format_stack(sys._current_frames()[self._watched_thread], _FRAMES_SHOWN)
            stuck = f"Worker {rank} has been stuck for {limit:g} seconds, at:\n{''.join(stack)}"
            return Failure(PretrainError(f"{stuck}{GO_ON} {_RAISE_LIMIT}"), rank)
        if self._silent > limit and self._unanswered > limit / 2:
            return self._lost(f"the others, for {limit:g} seconds")
        if self._silent > limit:
            silent = f"Worker {self._next} has not answered for {limit:g} seconds."
            return Failure(PretrainError(f"{silent}\n{GO_ON} {_RAISE_LIMIT}"), rank, silent=self._next)
        return None

    def _lost(self, whom: str) -> Failure:
        return Failure(Lost(f"Worker {self._rank} lost contact with {whom}.\n{GO_ON}"), self._rank)

"""Workers on this machine. The calling process only passes on their events and its signals, and sees that they end."""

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
from .child import Child, Summary, Work
from .environment import RankInfo
from .failures import GO_ON, Lost
from .watchdog import GRACE_SECONDS, TICK

# After a run that went well, a user's logger may have something to flush.
_EXIT_SECONDS = 30


def run_locally(work: Work, size: int, hang_seconds: float, observer: Emit) -> Summary:
    with ExitStack() as stack:
        store = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nlp-pretrain-"))) / "store"
        children = []
        for rank in range(size):
            children.append(child := Child(work, RankInfo(rank, rank, size, store)))
            stack.callback(child.end)
        _attend(children, _Stillness(store, hang_seconds), observer, stack)
        return _outcome(children)


class _Stillness:
    """Workers watch each other, which fails if all hang at once. Then their pulses stop growing the store's file."""

    def __init__(self, store: Path, hang_seconds: float) -> None:
        self._store, self._limit = store, hang_seconds + 3 * GRACE_SECONDS
        self._size, self._seconds = 0, 0.0

    def tick(self) -> None:
        before, self._size = self._size, self._store.stat().st_size
        self._seconds = self._seconds + TICK if self._size == before else 0.0
        if self._seconds > self._limit:
            raise PretrainError(f"No worker has answered for {self._limit:g} seconds.\n{GO_ON}")


def _attend(children: Sequence[Child], stillness: _Stillness, observer: Emit, stack: ExitStack) -> None:
    """Until all have ended, or one has and the others have had time to."""
    signals, is_training, is_passed_on, deadline = DeferredSignals(), False, False, math.inf
    while (going := [child for child in children if not child.is_over]) and time.monotonic() < deadline:
        if not wait([handle for child in going for handle in child.handles], TICK) and is_training:
            stillness.tick()
        for event in (event for child in going for event in child.events()):
            if isinstance(event, TrainingStarted):
                is_training = bool(stack.enter_context(signals))
            observer(event)
        if signals.received and not is_passed_on:
            is_passed_on = True
            for child in going:
                child.signal(signals.received)
        for result in (child.result for child in children if child.result is not None):
            is_training, seconds = False, _EXIT_SECONDS if isinstance(result, dict) else 2 * GRACE_SECONDS
            deadline = min(deadline, time.monotonic() + seconds)


def _outcome(children: Sequence[Child]) -> Summary:
    """The first worker's result. But that it lost contact is only the effect of what befell another."""
    results = [child.result for child in children if child.result is not None]
    result = min(results, key=lambda result: isinstance(result, Lost))
    if isinstance(result, PretrainError):
        raise result
    return result

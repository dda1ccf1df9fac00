"""Putting off SIGINT and SIGTERM until the loop can save."""

import signal
import threading
import time
from types import FrameType
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# `timeout` and some shells send one signal twice, to the process and to its group.
_ECHO_SECONDS = 0.02
# A launcher passes on a signal that its workers may have had already, within this time.
_RELAY_SECONDS = 1.0


class DeferredSignals:
    """The first signal is only noted. A second goes to whatever handled it before, if it `counts_twice`."""

    def __init__(self, counts_twice: bool = True) -> None:
        self._counts_twice = counts_twice
        self.received: int | None = None
        self._received_at = 0.0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "DeferredSignals":
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        if self.received and not self._counts_twice:
            time.sleep(max(0.0, self._received_at + _RELAY_SECONDS - time.monotonic()))
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self.received, self._received_at = number, time.monotonic()
        elif self._counts_twice and time.monotonic() - self._received_at > _ECHO_SECONDS:
            self.__exit__()
            signal.raise_signal(number)

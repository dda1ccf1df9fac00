"""Deferring SIGINT, SIGTERM and SIGHUP until the trainer can save."""

import signal
import threading
import time
from collections.abc import Callable
from types import FrameType

# Windows has no SIGHUP.
_SIGHUP = getattr(signal, "SIGHUP", None)
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *([_SIGHUP] if _SIGHUP else []))
# Signals this close together count as one: `timeout` and some shells signal both the process and its group.
_DEBOUNCE_SECONDS = 0.02
# Within this time, a launcher forwards a signal that its ranks may have had already.
_FORWARDING_SECONDS = 1.0

_Handler = Callable[[int, FrameType | None], object] | int | None


def set_stop_handler(handler: _Handler) -> None:
    """For all stop signals, except a SIGHUP that is ignored, as it is under `nohup`."""
    for signal_number in STOP_SIGNALS:
        if signal_number != _SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, handler)


class DeferredSignals:
    """Inside the context, the first stop signal only sets `received`, and a second goes to the previous handler.

    A signal that is ignored stays ignored. Outside the main thread, where Python allows no handlers, nothing changes.
    """

    def __init__(self, *, ignore_repeats: bool = False) -> None:
        """With `ignore_repeats`, later signals are dropped, and the exit waits for the launcher's forwarded copy."""
        self.received: int | None = None
        self._ignore_repeats = ignore_repeats
        self._received_at = 0.0
        self._previous_handlers: dict[int, _Handler] = {}

    def __enter__(self) -> "DeferredSignals":
        if threading.current_thread() is threading.main_thread():
            for signal_number in STOP_SIGNALS:
                # None is a handler that was set outside Python, and that could not be restored.
                if signal.getsignal(signal_number) not in (signal.SIG_IGN, None):
                    self._previous_handlers[signal_number] = signal.signal(signal_number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        if self.received and self._ignore_repeats:
            time.sleep(max(0.0, self._received_at + _FORWARDING_SECONDS - time.monotonic()))
        self._restore_handlers()

    def _restore_handlers(self) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)

    def _handle(self, signal_number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self._received_at = time.monotonic()
            self.received = signal_number
        elif signal_number == _SIGHUP:
            # A closing terminal sends it twice, from the shell and from the kernel. It never means "stop at once".
            return
        elif not self._ignore_repeats and time.monotonic() - self._received_at > _DEBOUNCE_SECONDS:
            self._restore_handlers()
            signal.raise_signal(signal_number)

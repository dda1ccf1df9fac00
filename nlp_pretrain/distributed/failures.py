"""Turning a rank's exception or exit into the error that the user sees."""

import signal
import traceback
from collections.abc import Callable
from dataclasses import dataclass

from ..errors import Interrupted, PretrainError
from ..utils.signals import STOP_SIGNALS

RESUME_ADVICE = "Run the same command again to continue from the last save, if there is one."

# Gets the run's error when a rank is about to exit without raising it, because its main thread is blocked.
ErrorCallback = Callable[[PretrainError], None]


class ConnectionLost(PretrainError):
    """A peer or the store can't be reached. It is usually an effect, so any other rank's error is preferred to it."""


@dataclass(frozen=True, kw_only=True)
class Failure:
    """An error, as the ranks share it through the store."""

    error: PretrainError
    # The rank that raised or detected it.
    reporting_rank: int
    # A rank whose heartbeat has stopped, and which therefore won't exit by itself.
    unresponsive_rank: int | None = None

    @classmethod
    def from_exception(cls, error: BaseException, rank: int) -> "Failure":
        if isinstance(error, KeyboardInterrupt):
            error = Interrupted("Stopped.")
        if not isinstance(error, PretrainError):
            error = PretrainError(f"Worker {rank} failed:\n{''.join(traceback.format_exception(error)).rstrip()}")
        elif type(error).__module__.partition(".")[0] != "nlp_pretrain":
            # Another process may not be able to unpickle a user's own class.
            error = PretrainError(str(error))
        return cls(error=error, reporting_rank=rank)

    def error_for(self, rank: int) -> PretrainError:
        """The error for `rank` to raise. It names its source, since a file may be missing on one machine only."""
        error = self.error
        is_from_elsewhere = self.reporting_rank not in (0, rank)
        needs_no_source = isinstance(error, ConnectionLost | Interrupted) or str(error).startswith("Worker ")
        if is_from_elsewhere and not needs_no_source:
            return type(error)(f"Worker {self.reporting_rank}: {error}")
        return error


def exit_error(rank: int, exit_code: int) -> PretrainError:
    """For a process that exited with no result. A negative code is the signal that killed it."""
    if exit_code >= 0:
        return PretrainError(f"Worker {rank} exited with status {exit_code}.\n{RESUME_ADVICE}")
    signal_number = -exit_code
    if signal_number in STOP_SIGNALS:
        return Interrupted("Stopped.", signal_number)
    hint = ", perhaps for lack of memory" if signal_number == getattr(signal, "SIGKILL", None) else ""
    return PretrainError(f"Worker {rank} was killed by signal {signal_number}{hint}.\n{RESUME_ADVICE}")

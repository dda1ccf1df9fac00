"""How a worker's failure is told to the user."""

import signal
import traceback
from dataclasses import dataclass

from ..errors import Interrupted, PretrainError

GO_ON = "Run the same command again to continue from the last save, if there is one."


class Lost(PretrainError):
    """Contact with another worker broke. Whatever that worker has to say for itself tells more."""


@dataclass(frozen=True)
class Failure:
    error: PretrainError
    # The worker that noticed.
    witness: int
    # One that has fallen silent, and so won't end by itself.
    silent: int | None = None

    @classmethod
    def of(cls, error: BaseException, rank: int) -> "Failure":
        if isinstance(error, KeyboardInterrupt):
            error = Interrupted("Stopped.")
        if not isinstance(error, PretrainError):
            error = PretrainError(f"Worker {rank} failed:\n{''.join(traceback.format_exception(error)).rstrip()}")
        elif type(error).__module__.partition(".")[0] != "nlp_pretrain":
            # A user's own class may be unknown to the process that it is sent to.
            error = PretrainError(str(error))
        return cls(error, rank)

    def as_told_by(self, rank: int) -> PretrainError:
        """One worker's missing file or full disk is a puzzle unless it is named."""
        error = self.error
        if (
            rank != self.witness != 0
            and not isinstance(error, Lost | Interrupted)
            and not str(error).startswith("Worker ")
        ):
            return type(error)(f"Worker {self.witness}: {error}")
        return error


def died(rank: int, exit_code: int) -> PretrainError:
    if -exit_code in (signal.SIGINT, signal.SIGTERM):
        return Interrupted("Stopped.", -exit_code)
    if exit_code >= 0:
        return PretrainError(f"Worker {rank} exited with status {exit_code}.\n{GO_ON}")
    hint = ", perhaps for lack of memory" if -exit_code == getattr(signal, "SIGKILL", None) else ""
    return PretrainError(f"Worker {rank} was killed by signal {-exit_code}{hint}.\n{GO_ON}")

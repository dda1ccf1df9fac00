"""What a task asks of an engine, and what happens when our kernels can't be used."""

from typing import Protocol

from ..data.batch import Batch
from ..errors import PretrainError
from ..events import Emit, RunWarning
from ..utils.stats import LossStats


class Engine(Protocol):
    name: str
    precision: str
    # Why the fused engine is not the one that runs.
    fallback_reason: str | None

    def count(self, batch: Batch) -> int:
        """How many of the batch's tokens some head scores. Where only a GPU knows, this is an estimate above 0."""

    def train(self, batch: Batch, scale: float) -> LossStats:
        """Add the gradient of the heads' summed loss, times `scale`, to the parameters' gradients."""

    def evaluate(self, batch: Batch) -> LossStats:
        """The loss with no dropout."""


class KernelError(Exception):
    """Our kernels can't be used on this device. The message says why."""


def warn_of_fallback(problem: str, *, replacement: str, is_required: bool, emit: Emit) -> None:
    """Warn that `replacement` runs in place of our kernels, or raise if `run.engine` requires them."""
    if is_required:
        raise PretrainError(f'{problem}\nUse run.engine = "auto" or "generic".')
    emit(RunWarning(f"{problem} {replacement}, which is slower, runs instead."))

"""What the training loop asks of an engine."""

from typing import Protocol

from ..data.batch import Batch
from ..utils.stats import LossStats


class Engine(Protocol):
    name: str
    precision: str
    fallback_reason: str | None

    def count(self, batch: Batch) -> int:
        """How many of the batch's tokens are scored. Where only a GPU knows, this is an estimate above 0."""

    def train(self, batch: Batch, scale: float) -> LossStats:
        """Add the summed loss's gradient, times `scale`, to the parameters' gradients."""

    def evaluate(self, batch: Batch) -> LossStats:
        """The loss with no dropout."""

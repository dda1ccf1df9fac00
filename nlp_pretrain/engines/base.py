"""What the training loop asks of an engine."""

from typing import Protocol

from ..data.batch import Batch
from ..objectives import Score


class Engine(Protocol):
    name: str
    precision: str
    why_not_fused: str | None

    def count(self, batch: Batch) -> int:
        """How many of the batch's tokens are scored. Where only a GPU knows, this is an estimate above 0."""

    def train(self, batch: Batch, scale: float) -> Score:
        """Add the summed loss's gradient, times `scale`, to the parameters' gradients."""

    def evaluate(self, batch: Batch) -> Score:
        """The loss with no dropout."""

"""What the training loop asks of an engine."""

from typing import Protocol

from ..data.batch import Batch
from ..objectives import Score


class Engine(Protocol):
    name: str

    def count(self, batch: Batch) -> int:
        """How many of the batch's tokens are scored."""

    def train(self, batch: Batch, scale: float) -> Score:
        """Add the summed loss's gradient, times `scale`, to the parameters' gradients."""

    def evaluate(self, batch: Batch) -> Score:
        """The loss with no dropout."""

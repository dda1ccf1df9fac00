"""The workers that train together, as one of them sees them."""

import time
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar, cast

from ..data.order import Share
from ..engines.parameters import Parameters
from ..objectives import Score
from .signals import DeferredSignals

Value = TypeVar("Value")


class Crew:
    """A worker on its own. `workers.group` has the form for several.

    Every worker runs the same loop, and decides only by what the crew has agreed, so all take the same turns.
    Each must call the methods that exchange something, in the same order.
    """

    def __init__(self) -> None:
        self.rank, self.size = 0, 1
        # The rank of this machine's first worker, how many workers it has, and how many machines there are.
        self.leader, self.local_size, self.machines = 0, 1, 1
        self.signals = DeferredSignals()

    @property
    def is_first(self) -> bool:
        """Only the first worker writes and prints."""
        return self.rank == 0

    @property
    def share(self) -> Share:
        return Share(self.rank, self.size, self.beat)

    @property
    def stop_signal(self) -> int | None:
        """The signal that any worker had received by the last `pool`."""
        return self.signals.received

    def clock(self) -> float:
        """The first worker's time at the last `pool`."""
        return time.perf_counter()

    def pool(self, score: Score, parameters: Parameters | None = None) -> Score:
        """Exchange: the sum of all workers' scores. With `parameters`, also which tensors any has reached."""
        return score

    def meet(self) -> None:
        """Exchange: only the clock and the signals."""
        self.pool(Score())

    def sum_gradients(self, parameters: Parameters) -> None:
        """Exchange: each worker's gradients become the sum of all."""

    def level(self, parameters: Parameters) -> None:
        """Exchange: each worker's values become the first's, since a user's layer may not start alike in all."""

    def gather(self, value: Value) -> list[Value]:
        """Exchange: every worker's value, by rank."""
        return [value]

    def from_first(self, value: Value | None) -> Value:
        """Exchange: the first worker's value. The others need have none."""
        return cast(Value, value)

    def beat(self) -> None:
        """Show that this worker is getting on."""

    def watched(self) -> AbstractContextManager[None]:
        """Inside, a worker that goes long without a `beat` is stuck."""
        return nullcontext()

    def unhurried(self) -> AbstractContextManager[None]:
        """Inside, it may take as long as it needs."""
        return nullcontext()

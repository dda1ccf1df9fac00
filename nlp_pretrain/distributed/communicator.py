"""The collectives between the ranks that train together."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar, cast

from thinc.types import Floats1d

from ..utils import clock
from ..utils.signals import DeferredSignals

Value = TypeVar("Value")


class Communicator:
    """For a single rank, where every collective returns at once. `ProcessGroup` is the one for several.

    All ranks must call the collectives in the same order.
    """

    def __init__(self) -> None:
        self.rank = 0
        self.world_size = 1
        # The lowest rank on this machine, and how many ranks the machine has.
        self.local_main_rank = 0
        self.local_world_size = 1
        self.n_machines = 1
        self.signals = DeferredSignals()
        # torch's group for arrays, where that is not its default one.
        self.array_group: Any = None

    @property
    def is_main(self) -> bool:
        """Only rank 0 prints, and reads or writes the output folder."""
        return self.rank == 0

    @property
    def is_local_main(self) -> bool:
        return self.rank == self.local_main_rank

    @property
    def stop_signal(self) -> int | None:
        """The signal that any rank had received by the last `all_reduce_scalars` or `barrier`."""
        return self.signals.received

    def clock(self) -> float:
        """Rank 0's `clock.now` at the last `all_reduce_scalars` or `barrier`."""
        return clock.now()

    def all_reduce_scalars(self, values: Sequence[float]) -> list[float]:
        """Sum each number over the ranks, on the host. The clock and the stop signal travel with them."""
        return list(values)

    def barrier(self) -> None:
        """Wait for all ranks, and update the clock and the stop signal."""
        self.all_reduce_scalars([])

    def all_reduce(self, array: Floats1d) -> None:
        """Sum an array over the ranks, in place, on the device that holds it."""

    def broadcast(self, array: Floats1d) -> None:
        """Overwrite an array with rank 0's."""

    def all_gather_object(self, value: Value) -> list[Value]:
        """Every rank's value, by rank."""
        return [value]

    def broadcast_object(self, value: Value) -> Value:
        """Rank 0's value."""
        return value

    def run_on_main(self, function: Callable[[], Value]) -> Value:
        """Call a function on rank 0 alone, and broadcast its result."""
        return cast(Value, self.broadcast_object(function() if self.is_main else None))

    def collective(self) -> AbstractContextManager[None]:
        """For a collective that torch makes itself, as its distributed wrapper does."""
        return nullcontext()

    def heartbeat(self) -> None:
        """Tell the watchdog that this rank is making progress."""

    def monitored(self) -> AbstractContextManager[None]:
        """Inside, a rank that goes `run.hang_seconds` without a heartbeat or a collective ends the run."""
        return nullcontext()

    def unmonitored(self) -> AbstractContextManager[None]:
        """Inside, a rank may take as long as it needs."""
        return nullcontext()

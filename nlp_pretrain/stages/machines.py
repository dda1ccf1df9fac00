"""Preparing data once on each machine, for all of its ranks."""

from collections.abc import Callable
from typing import TypeVar

from ..distributed.communicator import Communicator

T = TypeVar("T")
Manifest = TypeVar("Manifest")


def once_per_machine(
    comm: Communicator,
    prepare: Callable[[Manifest | None], T],
    describe: Callable[[T], Manifest],
    reopen: Callable[[Manifest], T],
) -> T:
    """Collective. Rank 0 prepares first, and so decides how much is read. The other machines get its manifest."""
    prepared = prepare(None) if comm.is_main else None
    first = comm.broadcast_object(None if prepared is None else describe(prepared))
    if comm.is_local_main and not comm.is_main:
        prepared = prepare(first)
    own = comm.all_gather_object(None if prepared is None else describe(prepared))[comm.local_main_rank]
    assert own is not None
    return reopen(own) if prepared is None else prepared

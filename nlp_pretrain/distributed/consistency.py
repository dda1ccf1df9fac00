"""Checking that all ranks were given the same run."""

from collections.abc import Callable

from ..config.load import Settings
from ..config.tree import leaves
from ..errors import ConfigError, bullets
from ..events import Emit, RunWarning
from .communicator import Communicator, Value

# These may differ between machines. Corpora and teachers are compared later, by their content.
_PER_MACHINE_SETTINGS = {"threads", "cache_dir", "valid", "test", "tensorboard", "logger", "hang_seconds"}
_PER_MACHINE_BLOCKS = {"objective", "batcher"}


def check_ranks_agree(comm: Communicator, value: Value, differences: Callable[[Value, Value], list[str]]) -> None:
    """Collective: refuse the run if any rank's value differs from rank 0's."""
    first, *others = comm.all_gather_object(value)
    for rank, other in enumerate(others, start=1):
        if found := differences(first, other):
            raise ConfigError(
                f"Worker {rank} has another corpus or config than the first. From the first to it:{bullets(found)}\n"
                "Give every machine the same files and the same command."
            )


def check_same_settings(comm: Communicator, settings: Settings) -> None:
    """Collective. Ranks with other budgets or intervals would wait for each other forever."""
    sections = {
        "run": settings.run.model_dump(exclude=_PER_MACHINE_SETTINGS),
        "pretraining": settings.pretraining.model_dump(exclude=_PER_MACHINE_BLOCKS),
    }
    check_ranks_agree(comm, {name: str(value) for name, value in leaves(sections)}, _changed_settings)


def warn_of_other_engines(comm: Communicator, engine: str, emit: Emit) -> None:
    """Collective. Only rank 0 prints, so it warns for any other rank that has fallen back to the generic engine."""
    for rank, other in enumerate(comm.all_gather_object(engine)):
        if other != engine:
            emit(
                RunWarning(f"Worker {rank} runs the {other} engine, unlike the first. Each step waits for the slowest.")
            )


def _changed_settings(first: dict[str, str], other: dict[str, str]) -> list[str]:
    names = [name for name in first | other if first.get(name) != other.get(name)]
    return [f"{name} was {first.get(name, 'not set')}, and is now {other.get(name, 'not set')}" for name in names]

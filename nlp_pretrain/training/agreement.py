"""Refusing workers that were not given the same run."""

from collections.abc import Sequence

from ..config.load import Settings
from ..config.tree import leaves
from ..engines.base import Engine
from ..errors import ConfigError, bullets
from ..notices import Caution, Emit
from .crew import Crew
from .differences import differences
from .identity import Identity

# What may differ between machines. Corpora and teachers are compared later, by their content.
_OWN_SETTINGS = {"threads", "cache_dir", "valid", "test", "prefetch", "tensorboard", "logger", "hang_seconds"}
_OWN_BLOCKS = {"objective", "batcher"}


def check_settings(crew: Crew, settings: Settings) -> None:
    """Before the corpus is read. Workers with other budgets or intervals would wait for each other forever."""
    sections = {
        "run": settings.run.model_dump(exclude=_OWN_SETTINGS),
        "pretraining": settings.pretraining.model_dump(exclude=_OWN_BLOCKS),
    }
    first, *others = crew.gather({name: str(value) for name, value in leaves(sections)})
    _refuse([_changes(first, other) for other in others])


def check_identity(crew: Crew, identity: Identity) -> None:
    first, *others = crew.gather(identity)
    _refuse([differences(first, other) for other in others])


def compare_engines(crew: Crew, engine: Engine, emit: Emit) -> None:
    """Another worker's own warning, that it fell back to the generic engine, is never shown."""
    for rank, name in enumerate(crew.gather(engine.name)):
        if name != engine.name:
            emit(Caution(f"Worker {rank} runs the {name} engine, unlike the first. Each step waits for the slowest."))


def _changes(first: dict[str, str], other: dict[str, str]) -> list[str]:
    names = [name for name in first | other if first.get(name) != other.get(name)]
    return [f"{name} was {first.get(name, 'not set')}, and is now {other.get(name, 'not set')}" for name in names]


def _refuse(changes: Sequence[list[str]]) -> None:
    for rank, found in enumerate(changes, start=1):
        if found:
            raise ConfigError(
                f"Worker {rank} has another corpus or config than the first. From the first to it:{bullets(found)}\n"
                "Give every machine the same files and the same command."
            )

"""What the loop tells its reporters."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..notices import Event
from ..objectives import Score


@dataclass(frozen=True)
class Started(Event):
    engine: str
    why_not_fused: str | None
    gpu_id: int
    threads: int
    parameters: int
    train_words: int
    valid_words: int


@dataclass(frozen=True)
class Stepped(Event):
    """A batch was trained on. `words` and `total_loss` count from the start of the run."""

    epoch: int
    words: int
    total_loss: float
    batch_words: int
    score: Score


@dataclass(frozen=True)
class Validated(Event):
    """An epoch or the budget ended. `loss` is None where nothing is held out."""

    loss: float | None


@dataclass(frozen=True)
class Finished(Event):
    summary: dict[str, Any]
    train_config: Path
    was_already: bool

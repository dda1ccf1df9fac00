"""What a run tells its reporters."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..notices import Event
from ..objectives import Score


@dataclass(frozen=True)
class Started(Event):
    engine: str
    precision: str
    why_not_fused: str | None
    gpu_id: int
    # Each worker's.
    threads: int
    workers: int
    # The number of parameters in each layer.
    layers: dict[str, int]
    train_words: int
    valid_words: int


@dataclass(frozen=True)
class Claimed(Event):
    """The folder is now this run's, so reporters may write to it.

    Of the reports that it holds, these stay: the first `reports` of this run, and others' before `first_epoch`.
    """

    run: str
    reports: int
    first_epoch: int


@dataclass(frozen=True)
class Stepped(Event):
    """`words` and `total_loss` count from the start of the run. `done` is the share of the budget used."""

    epoch: int
    words: int
    total_loss: float
    step_words: int
    score: Score
    done: float


@dataclass(frozen=True)
class Reported(Event):
    """The steps since the last report. `valid` is set where a validation ends them, even one with no texts."""

    run: str
    report: int
    epoch: int
    step: int
    words: int
    seconds: float
    loss: float | None
    learn_rate: float
    grad_norm: float
    words_per_second: float | None
    valid: Score | None


@dataclass(frozen=True)
class Abandoned(Event):
    """The run has failed, and this worker is about to exit, since its main thread can't be made to raise."""

    text: str


@dataclass(frozen=True)
class Finished(Event):
    summary: dict[str, Any]
    train_config: Path
    was_already: bool

"""What a run tells its reporters. Only reporters print.

These classes are private. `reporting/schema.py` has the keys that users' loggers and `metrics.jsonl` get.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .utils.stats import LossStats


class Event:
    """Something that happened in a run."""


Emit = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The `Emit` that drops every event."""


@dataclass(frozen=True)
class Notice(Event):
    text: str


@dataclass(frozen=True)
class RunWarning(Event):
    """The run goes on, but perhaps not as the user meant."""

    text: str


class PreparationProgress(Event):
    """Progress in work whose result goes into the cache."""


@dataclass(frozen=True)
class TokenizerProgress(PreparationProgress):
    words: int
    # The share of the files that is read, where there are files.
    done: float | None


@dataclass(frozen=True)
class CorpusReady(Event):
    # Its place in the config, or empty for a run's only training corpus.
    name: str
    texts: int
    words: int
    split: int
    skipped: dict[str, int]
    # Whether the batcher may yet leave out more.
    may_discard: bool = False


@dataclass(frozen=True)
class TeacherProgress(PreparationProgress):
    words: int
    done: float


@dataclass(frozen=True)
class TeacherFinished(Event):
    words: int
    corpus_words: int
    cached: int


@dataclass(frozen=True)
class StageStarted(Event):
    title: str
    number: int
    n_stages: int


@dataclass(frozen=True, kw_only=True)
class StageProgress(PreparationProgress):
    title: str
    done: float
    # Of the whole run's time budget, if it has one.
    run_seconds_left: float | None


@dataclass(frozen=True)
class StageFinished(Event):
    text: str


@dataclass(frozen=True, kw_only=True)
class FolderOpened(Event):
    """The output folder now belongs to this run, so reporters may write to it.

    Of the reports that it holds, they keep this run's first `n_reports`, and other runs' from before `first_epoch`.
    """

    run_id: str
    n_reports: int
    first_epoch: int


@dataclass(frozen=True, kw_only=True)
class TrainingStarted(Event):
    engine: str
    precision: str
    # Why the fused engine is not used, if it is not.
    fallback_reason: str | None
    gpu_id: int
    # Of each rank.
    threads: int
    workers: int
    # The number of parameters in each layer.
    layers: dict[str, int]
    train_words: int
    valid_words: int
    # What is trained under the head, for messages.
    encoder: str = "tok2vec"


@dataclass(frozen=True, kw_only=True)
class StepFinished(Event):
    """`words` and `total_loss` count from the start of the run. `done` is the share of the budget that is used."""

    epoch: int
    words: int
    total_loss: float
    step_words: int
    stats: LossStats
    done: float


@dataclass(frozen=True, kw_only=True)
class ProgressReport(Event):
    """The steps since the last report. `valid` is set where a validation follows them, even one with no texts."""

    run_id: str
    number: int
    epoch: int
    step: int
    words: int
    seconds: float
    loss: float | None
    learn_rate: float
    grad_norm: float
    words_per_second: float | None
    valid: LossStats | None


@dataclass(frozen=True)
class RunAborted(Event):
    """The run has failed, and this rank is about to exit, since its main thread can't be made to raise the error."""

    text: str


@dataclass(frozen=True, kw_only=True)
class RunFinished(Event):
    # The content of `summary.json`.
    summary: Mapping[str, Any]
    train_config: Path
    was_already_finished: bool
    # False if the time ran out before it had learned anything.
    is_usable: bool = True

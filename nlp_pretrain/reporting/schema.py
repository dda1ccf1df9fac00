"""The schemas of what a user's logger is given. `ProgressRecord` is also a line of `metrics.jsonl`.

Records and keys may be added, but never removed or changed.
"""

import time
from collections.abc import Mapping
from typing import Any, Literal, TypedDict

import psutil

from ..errors import PretrainError
from ..events import CorpusReady, Event, Notice, ProgressReport, RunFinished, RunWarning, StageStarted, TrainingStarted
from ..utils.stats import LossStats


class CorpusRecord(TypedDict):
    event: Literal["corpus"]
    name: str
    texts: int
    words: int
    split: int
    skipped: dict[str, int]


class StartRecord(TypedDict):
    event: Literal["start"]
    engine: str
    gpu_id: int
    threads: int
    workers: int
    layers: dict[str, int]
    train_words: int
    valid_words: int


class ProgressRecord(TypedDict):
    event: Literal["progress"]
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
    valid_loss: float | None
    valid_accuracy: float | None
    memory_mb: float
    time: float


class TextRecord(TypedDict):
    event: Literal["notice", "stage", "warning", "stop"]
    text: str


class FinishRecord(TypedDict):
    event: Literal["finish"]
    summary: Mapping[str, Any]


Record = CorpusRecord | StartRecord | ProgressRecord | TextRecord | FinishRecord


def as_record(event: Event) -> Record | None:
    """None for the events that are private."""
    match event:
        case CorpusReady():
            return {
                "event": "corpus",
                "name": event.name,
                "texts": event.texts,
                "words": event.words,
                "split": event.split,
                "skipped": event.skipped,
            }
        case TrainingStarted():
            return {
                "event": "start",
                "engine": event.engine,
                "gpu_id": event.gpu_id,
                "threads": event.threads,
                "workers": event.workers,
                "layers": event.layers,
                "train_words": event.train_words,
                "valid_words": event.valid_words,
            }
        case ProgressReport():
            valid = event.valid or LossStats()
            return {
                "event": "progress",
                "run": event.run_id,
                "report": event.number,
                "epoch": event.epoch,
                "step": event.step,
                "words": event.words,
                "seconds": event.seconds,
                "loss": event.loss,
                "learn_rate": event.learn_rate,
                "grad_norm": event.grad_norm,
                "words_per_second": event.words_per_second,
                "valid_loss": valid.mean,
                "valid_accuracy": valid.accuracy,
                "memory_mb": round(psutil.Process().memory_info().rss / 2**20, 1),
                "time": round(time.time(), 3),
            }
        case StageStarted():
            return {"event": "stage", "text": event.title}
        case Notice():
            return {"event": "notice", "text": event.text}
        case RunWarning():
            return {"event": "warning", "text": event.text}
        case RunFinished():
            return {"event": "finish", "summary": event.summary}
    return None


def stop_record(error: PretrainError) -> Record:
    return {"event": "stop", "text": str(error)}

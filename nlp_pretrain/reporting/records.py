"""Events as plain dictionaries: the lines of `metrics.jsonl`, and what a user's logger is given."""

import time
from dataclasses import asdict
from typing import Any

import psutil

from ..data.events import CorpusReady
from ..notices import Caution, Event, Notice
from ..objectives import Score
from ..training.events import Finished, Reported, Started

Record = dict[str, Any]


def as_record(event: Event) -> Record | None:
    """None for the events that are internal."""
    match event:
        case Reported():
            valid = event.valid or Score()
            figures = {name: value for name, value in vars(event).items() if name != "valid"}
            return {
                "event": "progress",
                **figures,
                "valid_loss": valid.mean,
                "valid_accuracy": valid.accuracy,
                "memory_mb": round(psutil.Process().memory_info().rss / 2**20, 1),
                "time": round(time.time(), 3),
            }
        case CorpusReady():
            return {"event": "corpus", **asdict(event)}
        case Started():
            names = ("engine", "gpu_id", "threads", "workers", "layers", "train_words", "valid_words")
            return {"event": "start", **{name: getattr(event, name) for name in names}}
        case Notice() | Caution():
            return {"event": "warning" if isinstance(event, Caution) else "notice", "text": event.text}
        case Finished():
            return {"event": "finish", "summary": event.summary}
    return None

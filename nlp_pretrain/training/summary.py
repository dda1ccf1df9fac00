"""The content of `log.jsonl` and `summary.json`. Keys may be added to either, but never removed or changed."""

from typing import Any

from ..data.corpus import Corpus
from ..data.order import Batches
from .state import Progress, Record


def log_entry(progress: Progress, valid_loss: float | None, learn_rate: float) -> dict[str, Any]:
    return {
        "nr_word": progress.words,
        "loss": progress.total_loss,
        "epoch_loss": progress.epoch_loss / progress.epoch_scored if progress.epoch_scored else None,
        "epoch": progress.epoch,
        "valid_loss": valid_loss,
        "learn_rate": learn_rate,
        "words_per_second": _rate(progress.epoch_words, progress.epoch_seconds),
        "step": progress.step,
        "seconds": progress.seconds,
    }


def summarise(record: Record, stop_reason: str, facts: dict[str, Any]) -> dict[str, Any]:
    progress = record.progress
    return {
        "words": progress.words,
        "steps": progress.step,
        "epochs": progress.epoch,
        "seconds": progress.seconds,
        "prepare_seconds": progress.prepare_seconds,
        "words_per_second": _rate(progress.words, progress.seconds),
        "stop_reason": stop_reason,
        "best": {key: getattr(record.best, key, None) for key in ("epoch", "step", "words", "valid_loss")},
        **facts,
    }


def run_facts(engine: str, threads: int, corpus: Corpus, batches: Batches) -> dict[str, Any]:
    """The part of the summary that training doesn't change."""
    counts = {key: corpus.facts["tally"][key] for key in ("texts", "words", "skipped", "split")}
    counts["valid_words"] = batches.valid_words
    return {"engine": engine, "precision": "fp32", "threads": threads, "corpus": counts}


def _rate(words: int, seconds: float) -> float:
    return round(words / seconds, 1) if seconds else 0.0

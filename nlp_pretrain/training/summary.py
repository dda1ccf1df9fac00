"""The content of `log.jsonl` and `summary.json`. Keys may be added to either, but never removed or changed."""

from collections import Counter
from typing import Any

from ..data.corpus import Corpus
from ..data.order import Batches
from ..engines.base import Engine
from ..objectives import Score
from .state import Progress, Record, Stretch


def log_entry(progress: Progress, file: str | None, valid: Score) -> dict[str, Any]:
    return {
        "nr_word": progress.words,
        "loss": progress.total_loss,
        "epoch_loss": progress.this_epoch.mean_loss,
        "epoch": progress.epoch,
        "valid_loss": valid.mean,
        "valid_accuracy": valid.accuracy,
        "learn_rate": progress.learn_rate,
        "words_per_second": progress.this_epoch.rate,
        "step": progress.step,
        "seconds": progress.seconds,
        "file": file,
    }


def summarise(record: Record, stop_reason: str, facts: dict[str, Any]) -> dict[str, Any]:
    progress = record.progress
    return {
        "run": record.run,
        "words": progress.words,
        "steps": progress.step,
        "epochs": progress.epoch,
        "seconds": progress.seconds,
        "prepare_seconds": progress.prepare_seconds,
        "words_per_second": Stretch(words=progress.words, seconds=progress.seconds).rate or 0.0,
        "stop_reason": stop_reason,
        "best": {key: getattr(record.best, key, None) for key in ("epoch", "step", "words", "valid_loss")},
        "test": None,
        **facts,
    }


def run_facts(engine: Engine, threads: int, workers: int, corpus: Corpus, batches: Batches) -> dict[str, Any]:
    """The part of the summary that training doesn't change."""
    tallies = [part.tally for part in corpus.train]
    counts = {
        **{key: sum(getattr(tally, key) for tally in tallies) for key in ("texts", "words", "split")},
        "skipped": dict(sum((Counter(tally.skipped) for tally in tallies), Counter())),
        "valid_words": batches.valid_words,
        "partial": any(part.provenance.was_cut for part in corpus.train),
    }
    if taught := sum(part.provenance.taught for part in corpus.train):
        counts["teacher_words"] = taught
    hardware = {"threads": threads, "workers": workers}
    return {"engine": engine.name, "precision": engine.precision, **hardware, "corpus": counts}

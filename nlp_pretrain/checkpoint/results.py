"""The schemas of `log.jsonl` and `summary.json`. Keys may be added to either, but never removed or changed."""

from collections.abc import Callable
from typing import TypedDict

from ..scoring import LabelChanges, Scores
from ..utils.stats import LossStats
from .schema import Metadata, Progress, RunningTotals


class LogEntry(TypedDict):
    nr_word: int
    loss: float
    epoch_loss: float | None
    epoch: int
    valid_loss: float | None
    valid_accuracy: float | None
    learn_rate: float
    words_per_second: float | None
    step: int
    seconds: float
    file: str | None


class BestSummary(TypedDict):
    epoch: int | None
    step: int | None
    words: int | None
    valid_loss: float | None


class TestSummary(TypedDict):
    loss: float | None
    accuracy: float | None
    words: int
    fingerprint: str


class _CorpusCounts(TypedDict):
    texts: int
    words: int
    split: int
    skipped: dict[str, int]
    valid_words: int
    partial: bool


class CorpusSummary(_CorpusCounts, total=False):
    teacher_words: int


class PipelineSummary(TypedDict):
    # "student", or the earlier stage whose pipeline scored higher and is handed over in its place.
    source: str
    # "dev", "held_out", "annotations" or None.
    scored_on: str | None
    scored_texts: int
    # The metrics that `training.score_weights` counts.
    metrics: list[str]
    # For the components with no labels to score on: their agreement with the annotations of held-out raw text.
    agreement: Scores | None
    words_per_second: float | None
    teacher_words_per_second: float | None
    human_labelled_words: int
    model_labelled_words: int


class StageSummary(TypedDict):
    words: int
    seconds: float
    # Those of `words` that an earlier run had done.
    cached_words: int


class NextStep(TypedDict):
    # What would help most: more "labels", "text" or "time", or another "teacher".
    kind: str
    reason: str


class PipelineResults(TypedDict, total=False):
    """The keys that only a pipeline run has."""

    scores: Scores | None
    teacher_scores: Scores | None
    baseline_scores: Scores | None
    first_fit_scores: Scores | None
    source_scores: Scores | None
    pipeline: PipelineSummary
    stages: dict[str, StageSummary]
    # By the keys of those scores, and "agreement". Each has its metrics' errors, and that of the weighted "score".
    standard_errors: dict[str, dict[str, float | None]]
    # By the keys of those scores that have all of the pipeline's `metrics`.
    weighted_scores: dict[str, float]
    # The labels that the pipeline predicts and the scored texts don't annotate, by the kind of annotation.
    unscored_labels: dict[str, list[str]]
    # How those predictions differ from the source pipeline's, if there is one.
    source_changes: LabelChanges
    # What the run warned of at its end, by a fixed key for each cause.
    warnings: dict[str, str]
    next_step: NextStep


class TransformerResults(TypedDict, total=False):
    """The keys that only a transformer's run has. They are on the held-out text."""

    start_perplexity: float | None
    perplexity: float | None


class TaskSummary(PipelineResults, TransformerResults):
    """The part of the summary that a task gives."""

    engine: str
    precision: str
    threads: int
    workers: int
    corpus: CorpusSummary


class Summary(TaskSummary):
    run: str
    words: int
    steps: int
    epochs: int
    seconds: float
    prepare_seconds: float
    words_per_second: float
    stop_reason: str
    best: BestSummary
    test: TestSummary | None


def log_entry(progress: Progress, file: str | None, valid: LossStats) -> LogEntry:
    return {
        "nr_word": progress.words,
        "loss": progress.total_loss,
        "epoch_loss": progress.epoch_totals.mean_loss,
        "epoch": progress.epoch,
        "valid_loss": valid.mean,
        "valid_accuracy": valid.accuracy,
        "learn_rate": progress.learn_rate,
        "words_per_second": progress.epoch_totals.words_per_second,
        "step": progress.step,
        "seconds": progress.seconds,
        "file": file,
    }


def summarise(metadata: Metadata, stop_reason: str, task_summary: Callable[[float | None], TaskSummary]) -> Summary:
    progress = metadata.progress
    best = metadata.best
    best_loss = best.valid_loss if best else None
    return {
        "run": metadata.run_id,
        "words": progress.words,
        "steps": progress.step,
        "epochs": progress.epoch,
        "seconds": progress.seconds,
        "prepare_seconds": progress.prepare_seconds,
        "words_per_second": RunningTotals(words=progress.words, seconds=progress.seconds).words_per_second or 0.0,
        "stop_reason": stop_reason,
        "best": {
            "epoch": best.epoch if best else None,
            "step": best.step if best else None,
            "words": best.words if best else None,
            "valid_loss": best_loss,
        },
        "test": None,
        **task_summary(best_loss),
    }

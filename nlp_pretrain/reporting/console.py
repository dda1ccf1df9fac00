"""Formatting events as lines of text, for both the terminal and `run.log`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import singledispatchmethod
from typing import Literal

from wasabi import row

from ..events import (
    CorpusReady,
    Event,
    Notice,
    ProgressReport,
    RunFinished,
    RunWarning,
    StageFinished,
    StageProgress,
    StageStarted,
    StepFinished,
    TeacherFinished,
    TeacherProgress,
    TokenizerProgress,
    TrainingStarted,
)
from ..utils import clock
from ..utils.stats import LossStats
from .printing import command_line
from .scores import next_step_line, score_lines

# The training table's headings and widths. The score is an objective's accuracy, or a pipeline's weighted score.
_COLUMNS = {"Epoch": 5, "Words": 13, "Total loss": 13, "Loss": 8, "Words/s": 9, "Left": 8, "Valid loss": 10, "Score": 6}
# The seconds between progress lines grow, so that a long run's log stays short.
_FIRST_INTERVAL = 2.0
_MAX_INTERVAL = 60.0
_INTERVAL_GROWTH = 1.1

# The first four are wasabi's. "detail" is shown only with --verbose, and "progress" only where there is no bar.
LineKind = Literal["good", "info", "warn", "fail", "detail", "progress"]


@dataclass(frozen=True)
class ConsoleLine(Event):
    text: str
    kind: LineKind | None = None


class SpeedEstimate:
    """The speed and the time left, from the steps that this process has seen."""

    def __init__(self) -> None:
        self.words_per_second = 0.0
        # As H:MM:SS, or empty until it is known.
        self.time_left = ""
        self._first_step: StepFinished | None = None
        self._started_at = 0.0

    def update(self, step: StepFinished) -> None:
        if self._first_step is None:
            self._first_step = step
            self._started_at = clock.now()
        share = step.done - self._first_step.done
        elapsed = clock.now() - self._started_at
        if share > 0 and elapsed:
            self.words_per_second = (step.words - self._first_step.words) / elapsed
            self.time_left = format_duration(elapsed * (1 - step.done) / share)


class StageEstimate:
    """The time left in a stage and in the run, from the progress that this process has seen."""

    def __init__(self) -> None:
        self._first: tuple[float, float] | None = None

    def describe(self, event: StageProgress) -> str:
        now = clock.now()
        started_at, first_done = self._first = self._first or (now, event.done)
        share = event.done - first_done
        stage = f"{format_duration((now - started_at) * (1 - event.done) / share) if share > 0 else '?'} left"
        return stage if event.run_seconds_left is None else f"{stage}, {format_duration(event.run_seconds_left)} in all"


class ConsoleFormatter:
    """Passes the lines for each event to `write`. `code_paths` are for the `spacy train` command that it suggests."""

    def __init__(self, write: Callable[[ConsoleLine], None], code_paths: Sequence[os.PathLike[str]] = ()) -> None:
        self._write_line = write
        self._code_paths = code_paths
        self._interval = _FIRST_INTERVAL
        self._last_progress_at = clock.now()
        self._last_step: StepFinished | None = None
        self._speed = SpeedEstimate()
        self._stage = StageEstimate()
        # Totals since the table's last row.
        self._row_words = 0
        self._row_stats = LossStats()

    @singledispatchmethod
    def report(self, event: Event) -> None:
        """Events of other types have no text."""

    @report.register
    def _(self, event: Notice) -> None:
        self._write(event.text, "info")

    @report.register
    def _(self, event: RunWarning) -> None:
        self._write(event.text, "warn")

    @report.register
    def _(self, event: TokenizerProgress) -> None:
        if self._is_progress_due():
            share = "" if event.done is None else f" ({event.done:.0%} read)"
            self._write(f"Tokenising: {event.words:,} words so far{share}", "progress")
            self._restart_interval()

    @report.register
    def _(self, event: CorpusReady) -> None:
        reasons = ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in event.skipped.items())
        none = "" if event.may_discard else " None left out."
        left_out = f" Left out {sum(event.skipped.values()):,} ({reasons})." if reasons else none
        split = f" Split {event.split:,} at max_length." if event.split else ""
        name = event.name or "Corpus"
        self._write(f"{name}: {event.texts:,} texts, {event.words:,} words.{left_out}{split}", "good")

    @report.register
    def _(self, event: TeacherProgress) -> None:
        if self._is_progress_due():
            self._write(f"Teacher: {event.words:,} words so far ({event.done:.0%})", "progress")
            self._restart_interval()

    @report.register
    def _(self, event: TeacherFinished) -> None:
        cached = f", {event.cached:,} of them from the cache" if event.cached else ""
        self._write(f"Teacher: targets for {event.words:,} of {event.corpus_words:,} words{cached}", "good")

    @report.register
    def _(self, event: StageStarted) -> None:
        self._stage = StageEstimate()
        self._write(f"Stage {event.number} of {event.n_stages}: {event.title}", "info")
        self._last_progress_at = clock.now()

    @report.register
    def _(self, event: StageProgress) -> None:
        time_left = self._stage.describe(event)
        if self._is_progress_due():
            self._write(f"{event.title}: {event.done:.0%}, {time_left}", "progress")
            self._restart_interval()

    @report.register
    def _(self, event: StageFinished) -> None:
        self._stage = StageEstimate()
        self._write(event.text, "good")

    @report.register
    def _(self, event: TrainingStarted) -> None:
        engine = event.engine if event.precision == "fp32" else f"{event.engine} in {event.precision}"
        reason = f" ({event.fallback_reason})" if event.fallback_reason else ""
        self._write(f"Engine: {engine}, on {_describe_devices(event)}{reason}", "info")
        head = sum(size for name, size in event.layers.items() if name.startswith("head."))
        self._write(
            f"Parameters: {sum(event.layers.values()) - head:,} in the {event.encoder}, {head:,} in the head", "info"
        )
        for name, size in event.layers.items():
            self._write(f"{size:>13,}  {name}", "detail")
        self._write(f"Words: {event.train_words:,} in an epoch, {event.valid_words:,} for validation", "info")
        self._write("")
        self._write_cells(list(_COLUMNS))
        self._interval = _FIRST_INTERVAL
        self._last_progress_at = clock.now()

    @report.register
    def _(self, event: StepFinished) -> None:
        # A row waits for the next step, so that an epoch's last step shares a row with its validation.
        if self._row_words and self._is_progress_due():
            self._write_row(valid=LossStats())
        self._last_step = event
        self._row_words += event.step_words
        self._row_stats += event.stats
        self._speed.update(event)

    @report.register
    def _(self, event: ProgressReport) -> None:
        if event.valid is not None:
            self._write_row(valid=event.valid)

    @report.register
    def _(self, event: RunFinished) -> None:
        summary = event.summary
        speed = f"{summary['words_per_second']:,.0f} a second"
        totals = f"{summary['words']:,} words in {summary['seconds']:,.1f} s, {speed}"
        self._write("")
        if event.was_already_finished:
            self._write(f"This run is already finished ({summary['stop_reason']}): {totals}", "good")
            change = "set --run.max_words" if summary["stop_reason"] == "converged" else "change that limit"
            self._write(f"To train further, {change}. To start afresh, add --overwrite.")
        else:
            self._write(f"Finished ({summary['stop_reason']}): {totals}", "good")
        if summary["stop_reason"] == "converged":
            self._write("It stopped here, since more passes over the same texts would add nothing.")
        if (test := summary["test"]) and test["loss"] is not None:
            accuracy = "" if test["accuracy"] is None else f", accuracy {test['accuracy']:.1%}"
            self._write(f"Test loss with the best weights: {test['loss']:.4f}{accuracy}", "good")
        if summary.get("perplexity") and summary["start_perplexity"]:
            before, after = summary["start_perplexity"], summary["perplexity"]
            text = f"Perplexity on held-out text: {before:,.2f} at the start, and {after:,.2f} with the best weights"
            self._write(
                text if after < before else f"{text}. Lower the learning rate.", "good" if after < before else "warn"
            )
        if "pipeline" in summary:
            for line in score_lines(summary):
                self._write(line)
        if event.is_usable:
            self._write_next_step(event)

    def _write_next_step(self, event: RunFinished) -> None:
        code_options = [argument for path in self._code_paths for argument in ("--code", path)]
        if "pipeline" in event.summary:
            folder = event.train_config.parent
            self._write(f"Use it with: spacy.load({str(folder / 'pipeline')!r})")
            if step := event.summary.get("next_step"):
                self._write(next_step_line(event.summary))
                if step["kind"] == "labels":
                    command = command_line("nlp-pretrain", "suggest", folder, "next.csv", *code_options)
                    self._write(f"To choose the texts to label: {command}")
            return
        command = command_line("python", "-m", "spacy", "train", event.train_config, *code_options)
        self._write("Next, train your pipeline from the best weights:")
        self._write(f"{command} --paths.train TRAIN.spacy --paths.dev DEV.spacy")

    def _write_row(self, *, valid: LossStats) -> None:
        if step := self._last_step:
            words_per_second = self._row_words / max(clock.now() - self._last_progress_at, 1e-9)
            self._write_cells(
                [
                    str(step.epoch),
                    f"{step.words:,}",
                    f"{step.total_loss:,.1f}",
                    _format_loss(self._row_stats),
                    f"{words_per_second:,.0f}",
                    self._speed.time_left,
                    _format_loss(valid),
                    "" if valid.accuracy is None else f"{valid.accuracy:.1%}",
                ]
            )
        self._row_words = 0
        self._row_stats = LossStats()
        self._restart_interval()

    def _is_progress_due(self) -> bool:
        return clock.now() - self._last_progress_at >= self._interval

    def _restart_interval(self) -> None:
        # A row that a validation brings forward doesn't lengthen the interval.
        if self._is_progress_due():
            self._interval = min(self._interval * _INTERVAL_GROWTH, _MAX_INTERVAL)
        self._last_progress_at = clock.now()

    def _write_cells(self, cells: Sequence[str]) -> None:
        self._write(row(cells, widths=list(_COLUMNS.values()), aligns=["r"] * len(cells), spacing=1).rstrip())

    def _write(self, text: str, kind: LineKind | None = None) -> None:
        self._write_line(ConsoleLine(text, kind))


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def _describe_devices(event: TrainingStarted) -> str:
    threads = "1 CPU thread" if event.threads == 1 else f"{event.threads} CPU threads"
    if event.workers > 1:
        return f"{event.workers} workers with {'a GPU' if event.gpu_id >= 0 else threads} each"
    return f"GPU {event.gpu_id}" if event.gpu_id >= 0 else threads


def _format_loss(stats: LossStats) -> str:
    return "" if stats.mean is None else f"{stats.mean:.4f}"


def with_console_lines(observer: Callable[[Event], None]) -> Callable[[Event], None]:
    """The observer gets each event, and then that one's lines."""
    formatter = ConsoleFormatter(observer)

    def emit(event: Event) -> None:
        observer(event)
        formatter.report(event)

    return emit

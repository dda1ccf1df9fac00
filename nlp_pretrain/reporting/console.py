"""Putting events into words, once, for both the terminal and `run.log`."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import singledispatchmethod
from typing import Any

from wasabi import row

from ..events import (
    CorpusReady,
    Event,
    Notice,
    ProgressReport,
    RunFinished,
    RunWarning,
    StepFinished,
    TeacherFinished,
    TeacherProgress,
    TokenizerProgress,
    TrainingStarted,
)
from ..utils.stats import LossStats
from .printing import command_line

_COLUMNS = {"Epoch": 5, "Words": 13, "Total loss": 13, "Loss": 8, "Words/s": 9, "Left": 8, "Valid loss": 10, "Acc.": 5}
# Rows come quickly at first, then at a pace that keeps a long run's log short.
_FIRST_INTERVAL, _LAST_INTERVAL = 2.0, 60.0


@dataclass(frozen=True)
class Line(Event):
    """`kind` is wasabi's good, info, warn or fail; or detail, for --verbose; or count, which a bar replaces."""

    text: str
    kind: str | None = None


class Pace:
    """The speed, and the time left, from the steps that this process has seen."""

    def __init__(self) -> None:
        self._first: tuple[float, StepFinished] | None = None
        self.rate, self.left = 0.0, ""

    def see(self, step: StepFinished) -> None:
        began, first = self._first = self._first or (time.perf_counter(), step)
        if step.done > first.done and (seconds := time.perf_counter() - began):
            self.rate = (step.words - first.words) / seconds
            minutes, left = divmod(round(seconds * (1 - step.done) / (step.done - first.done)), 60)
            self.left = f"{minutes // 60}:{minutes % 60:02}:{left:02}"


class ConsoleFormatter:
    def __init__(self, emit: Callable[[Line], None], code_paths: Sequence[os.PathLike[str]]) -> None:
        self._emit, self._code_paths = emit, code_paths
        self._interval, self._shown_at = _FIRST_INTERVAL, time.perf_counter()
        self._latest: StepFinished | None = None
        self._words, self._score, self._pace = 0, LossStats(), Pace()

    @singledispatchmethod
    def report(self, event: Event) -> None:
        pass

    @report.register
    def _(self, event: Notice) -> None:
        self._say(event.text, "info")

    @report.register
    def _(self, event: RunWarning) -> None:
        self._say(event.text, "warn")

    @report.register
    def _(self, event: TokenizerProgress) -> None:
        if self._is_due():
            share = "" if event.done is None else f" ({event.done:.0%} read)"
            self._say(f"Tokenising: {event.words:,} words so far{share}", "count")
            self._shown()

    @report.register
    def _(self, event: CorpusReady) -> None:
        reasons = ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in event.skipped.items())
        left_out = f"Left out {sum(event.skipped.values()):,} ({reasons})" if reasons else "None left out"
        split = f" Split {event.split:,} at max_length." if event.split else ""
        self._say(f"{event.name or 'Corpus'}: {event.texts:,} texts, {event.words:,} words. {left_out}.{split}", "good")

    @report.register
    def _(self, event: TeacherProgress) -> None:
        if self._is_due():
            self._say(f"Teacher: {event.words:,} words so far ({event.done:.0%})", "count")
            self._shown()

    @report.register
    def _(self, event: TeacherFinished) -> None:
        cached = f", {event.cached:,} of them from the cache" if event.cached else ""
        self._say(f"Teacher: targets for {event.words:,} of {event.corpus_words:,} words{cached}", "good")

    @report.register
    def _(self, event: TrainingStarted) -> None:
        why = f" ({event.fallback_reason})" if event.fallback_reason else ""
        cpu = f"{event.threads} CPU thread{'s' * (event.threads > 1)}"
        engine = event.engine if event.precision == "fp32" else f"{event.engine} in {event.precision}"
        device = f"GPU {event.gpu_id}" if event.gpu_id >= 0 else cpu
        if event.workers > 1:
            device = f"{event.workers} workers with {'a GPU' if event.gpu_id >= 0 else cpu} each"
        self._say(f"Engine: {engine}, on {device}{why}", "info")
        head = sum(size for name, size in event.layers.items() if name.startswith("head."))
        self._say(f"Parameters: {sum(event.layers.values()) - head:,} in the tok2vec, {head:,} in the head", "info")
        for name, size in event.layers.items():
            self._say(f"{size:>13,}  {name}", "detail")
        self._say(f"Words: {event.train_words:,} in an epoch, {event.valid_words:,} for validation", "info")
        self._say("")
        self._say_row(list(_COLUMNS))
        self._interval, self._shown_at = _FIRST_INTERVAL, time.perf_counter()

    @report.register
    def _(self, event: StepFinished) -> None:
        # A row waits for the next step, so that an epoch's last step shares a row with its validation.
        if self._words and self._is_due():
            self._show_row(LossStats())
        self._latest = event
        self._words += event.step_words
        self._score += event.stats
        self._pace.see(event)

    @report.register
    def _(self, event: ProgressReport) -> None:
        if event.valid is not None:
            self._show_row(event.valid)

    @report.register
    def _(self, event: RunFinished) -> None:
        summary = event.summary
        pace = f"{summary['words']:,} words in {summary['seconds']:,.1f} s, {summary['words_per_second']:,.0f} a second"
        self._say("")
        if event.was_already_finished:
            self._say(f"This run is already finished ({summary['stop_reason']}): {pace}", "good")
            self._say("To train further, change that limit. To start afresh, add --overwrite.")
        else:
            self._say(f"Finished ({summary['stop_reason']}): {pace}", "good")
        if (test := summary["test"]) and test["loss"] is not None:
            accuracy = "" if test["accuracy"] is None else f", accuracy {test['accuracy']:.1%}"
            self._say(f"Test loss with the best weights: {test['loss']:.4f}{accuracy}", "good")
        code = [word for path in self._code_paths for word in ("--code", path)]
        command = command_line("python", "-m", "spacy", "train", event.train_config, *code)
        self._say("Next, train your pipeline from the best weights:")
        self._say(f"{command} --paths.train TRAIN.spacy --paths.dev DEV.spacy")

    def _show_row(self, valid: LossStats) -> None:
        if step := self._latest:
            rate = self._words / max(time.perf_counter() - self._shown_at, 1e-9)
            loss, valid_loss = ("" if score.mean is None else f"{score.mean:.4f}" for score in (self._score, valid))
            accuracy = "" if valid.accuracy is None else f"{valid.accuracy:.1%}"
            totals = step.epoch, f"{step.words:,}", f"{step.total_loss:,.1f}"
            self._say_row([*totals, loss, f"{rate:,.0f}", self._pace.left, valid_loss, accuracy])
        self._words, self._score = 0, LossStats()
        self._shown()

    def _is_due(self) -> bool:
        return time.perf_counter() - self._shown_at >= self._interval

    def _shown(self) -> None:
        if self._is_due():
            self._interval = min(self._interval * 1.1, _LAST_INTERVAL)
        self._shown_at = time.perf_counter()

    def _say(self, text: str, kind: str | None = None) -> None:
        self._emit(Line(text, kind))

    def _say_row(self, cells: Sequence[Any]) -> None:
        self._say(row(cells, widths=list(_COLUMNS.values()), aligns=["r"] * len(cells), spacing=1).rstrip())

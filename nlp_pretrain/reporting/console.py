"""What the command prints."""

import os
import re
import shlex
import sys
import time
from collections.abc import Sequence
from functools import singledispatchmethod
from typing import Any, TextIO

from wasabi import Printer, row

from ..data.events import CorpusReady, Tokenising
from ..notices import Caution, Event, Notice
from ..objectives import Score
from ..training.events import Finished, Started, Stepped, Validated

_COLUMNS = {"Epoch": 5, "Words": 14, "Total loss": 14, "Loss": 8, "Words/s": 9, "Valid loss": 10}
# Rows come quickly at first, then at a pace that keeps a long run's log short.
_FIRST_INTERVAL, _LAST_INTERVAL = 2.0, 60.0
# File names and keys come from users' data, and must not drive the terminal.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def say(text: str, kind: str | None = None, stream: TextIO | None = None) -> None:
    """`kind` is one of wasabi's: good, info, warn or fail."""
    stream = stream or sys.stdout
    text = _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)
    if kind:
        # Only the icon goes through wasabi, which would break a long path over lines.
        icon = Printer(no_print=True).text("", color=kind if stream.isatty() else None, icon=kind)
        text = f"{icon} {text}"
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "replace").decode(encoding), file=stream, flush=True)
    except OSError:
        # A closed pipe or terminal is no reason to lose a run.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class Console:
    def __init__(self, code_paths: Sequence[os.PathLike[str]]) -> None:
        self._code_paths = code_paths
        self._interval = _FIRST_INTERVAL
        self._shown_at = time.perf_counter()
        self._latest: Stepped | None = None
        self._words, self._score = 0, Score()

    @singledispatchmethod
    def report(self, event: Event) -> None:
        pass

    @report.register
    def _(self, event: Notice) -> None:
        say(event.text, "info")

    @report.register
    def _(self, event: Caution) -> None:
        say(event.text, "warn")

    @report.register
    def _(self, event: Tokenising) -> None:
        if self._is_due():
            say(f"Tokenising: {event.words:,} words so far")
            self._shown()

    @report.register
    def _(self, event: CorpusReady) -> None:
        reasons = ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in event.skipped.items())
        left_out = f"Left out {sum(event.skipped.values()):,} ({reasons})" if reasons else "None left out"
        split = f" Split {event.split:,} at max_length." if event.split else ""
        say(f"Corpus: {event.texts:,} texts, {event.words:,} words. {left_out}.{split}", "good")

    @report.register
    def _(self, event: Started) -> None:
        why = f" ({event.why_not_fused})" if event.why_not_fused else ""
        device = (
            f"GPU {event.gpu_id}" if event.gpu_id >= 0 else f"{event.threads} CPU thread{'s' * (event.threads > 1)}"
        )
        say(f"Engine: {event.engine}, on {device}{why}", "info")
        held_out = f"{event.valid_words:,} are held out" if event.valid_words else "none are held out"
        say(
            f"Training {event.parameters:,} parameters on {event.train_words:,} words an epoch; {held_out}",
            "info",
        )
        say("")
        _say_row(list(_COLUMNS))
        self._interval, self._shown_at = _FIRST_INTERVAL, time.perf_counter()

    @report.register
    def _(self, event: Stepped) -> None:
        # A row waits for the next step, so that an epoch's last step shares a row with its validation.
        if self._latest and self._words and self._is_due():
            self._show_row(None)
        self._latest = event
        self._words += event.batch_words
        self._score += event.score

    @report.register
    def _(self, event: Validated) -> None:
        self._show_row(event.loss)

    @report.register
    def _(self, event: Finished) -> None:
        summary = event.summary
        pace = f"{summary['words']:,} words in {summary['seconds']:,.1f} s, {summary['words_per_second']:,.0f} a second"
        say("")
        if event.was_already:
            say(f"This run is already finished ({summary['stop_reason']}): {pace}", "good")
            say("To train further, raise that budget. To start afresh, add --overwrite.")
        else:
            say(f"Finished ({summary['stop_reason']}): {pace}", "good")
        command = ["python", "-m", "spacy", "train", str(event.train_config)]
        command += [word for path in self._code_paths for word in ("--code", os.fspath(path))]
        say("Next, train your pipeline from the best weights:")
        say(f"{shlex.join(command)} --paths.train TRAIN.spacy --paths.dev DEV.spacy")

    def _show_row(self, valid_loss: float | None) -> None:
        if step := self._latest:
            rate = self._words / (time.perf_counter() - self._shown_at)
            losses = ["" if loss is None else f"{loss:.4f}" for loss in (self._score.mean, valid_loss)]
            _say_row(
                [
                    step.epoch,
                    f"{step.words:,}",
                    f"{step.total_loss:,.1f}",
                    losses[0],
                    f"{rate:,.0f}",
                    losses[1],
                ]
            )
        self._words, self._score = 0, Score()
        self._shown()

    def _is_due(self) -> bool:
        return time.perf_counter() - self._shown_at >= self._interval

    def _shown(self) -> None:
        if self._is_due():
            self._interval = min(self._interval * 1.1, _LAST_INTERVAL)
        self._shown_at = time.perf_counter()


def _say_row(cells: Sequence[Any]) -> None:
    say(row(cells, widths=list(_COLUMNS.values()), aligns=["r"] * len(cells), spacing=2).rstrip())

"""The command's reporter: plain lines anywhere, and progress bars on a terminal."""

import os
import sys
from typing import Any

from tqdm import tqdm

from ..events import (
    CorpusReady,
    Event,
    RunAborted,
    RunFinished,
    StepFinished,
    TeacherFinished,
    TeacherProgress,
    TokenizerProgress,
)
from .console import Line, Pace
from .printing import say

_REDRAW_SECONDS = float(os.environ.get("TQDM_MININTERVAL", 0.5))
_BAR = "{desc} {percentage:3.0f}%|{bar}| {unit}"


def _has_size() -> bool:
    try:
        return os.get_terminal_size(sys.stdout.fileno()).lines > 0
    except OSError:
        return False


class _Bar(tqdm):
    # Its monitor is a thread, which the tokenizer's forks are better without.
    monitor_interval = 0


class Terminal:
    def __init__(self, quiet: bool, verbose: bool) -> None:
        self._quiet, self._has_bars = quiet, sys.stdout.isatty() and not quiet
        self._hidden = ([] if verbose else ["detail"]) + (["count"] if self._has_bars else [])
        self._bar: Any = None
        self._pace, self._loss = Pace(), 0.0

    def report(self, event: Event) -> None:
        if isinstance(event, Line):
            if event.kind == "warn" or not (self._quiet or event.kind in self._hidden):
                say(event.text, event.kind)
        elif isinstance(event, RunAborted):
            self.close()
            say(event.text, "fail", sys.stderr)
        elif isinstance(event, CorpusReady | TeacherFinished | RunFinished):
            self.close()
        elif self._has_bars and isinstance(event, TokenizerProgress | TeacherProgress):
            self._show_reading(event)
        elif self._has_bars and isinstance(event, StepFinished):
            self._show_training(event)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _show_reading(self, event: TokenizerProgress | TeacherProgress) -> None:
        bar = self._open(
            "Tokenising" if isinstance(event, TokenizerProgress) else "Teacher",
            "{desc}: {unit}" if event.done is None else _BAR + ", {remaining} left",
        )
        seconds = bar.format_dict["elapsed"]
        bar.unit = f"{event.words:,} words" + (f", {event.words / seconds:,.0f} words/s" if seconds > 1 else "")
        bar.update(min(1, event.done or 0) - bar.n)

    def _show_training(self, event: StepFinished) -> None:
        bar = self._open("Training", _BAR)
        self._pace.see(event)
        if (loss := event.stats.mean) is not None:
            self._loss = 0.9 * self._loss + 0.1 * loss if self._loss else loss
        bar.unit = f"loss {self._loss:.3f}, {self._pace.rate:,.0f} words/s, {self._pace.left or '?'} left"
        bar.update(event.done - bar.n)

    def _open(self, title: str, layout: str) -> Any:
        if self._bar is None:
            options: dict[str, Any] = {"leave": False, "miniters": 0, "mininterval": _REDRAW_SECONDS}
            # Some terminals give no size, and tqdm would then draw nothing.
            options |= {"dynamic_ncols": True} if _has_size() else {"ncols": 80, "nrows": 24}
            self._bar = _Bar(desc=title, total=1, unit="", bar_format=layout, file=sys.stdout, **options)
        return self._bar

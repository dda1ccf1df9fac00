"""The command's observer. It prints the console's lines, and draws progress bars if the output is a terminal."""

import os
import sys

from tqdm import tqdm

from ..events import (
    CorpusReady,
    Event,
    RunAborted,
    RunFinished,
    StageFinished,
    StageProgress,
    StageStarted,
    StepFinished,
    TeacherFinished,
    TeacherProgress,
    TokenizerProgress,
)
from .console import ConsoleLine, SpeedEstimate, StageEstimate
from .printing import print_message

_REDRAW_SECONDS = float(os.environ.get("TQDM_MININTERVAL", 0.5))
# tqdm's `unit` holds the figures, since it puts a comma before a `postfix`.
_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {unit}"


class _ProgressBar(tqdm):
    # No monitor thread, since the tokenizer's processes are forked while a bar is open.
    monitor_interval = 0


class Terminal:
    def __init__(self, *, quiet: bool = False, verbose: bool = False) -> None:
        self._quiet = quiet
        self._verbose = verbose
        self._has_bars = sys.stdout.isatty() and not quiet
        self._bar: _ProgressBar | None = None
        self._speed = SpeedEstimate()
        self._stage = StageEstimate()
        self._smoothed_loss = 0.0

    def report(self, event: Event) -> None:
        if isinstance(event, ConsoleLine):
            if self._is_shown(event):
                print_message(event.text, event.kind)
        elif isinstance(event, RunAborted):
            self.close()
            print_message(event.text, "fail", sys.stderr)
        elif isinstance(event, CorpusReady | TeacherFinished | StageStarted | StageFinished | RunFinished):
            self.close()
            self._stage = StageEstimate()
        elif self._has_bars and isinstance(event, StageProgress):
            bar = self._current_bar(title=event.title, bar_format=_BAR_FORMAT)
            bar.unit = self._stage.describe(event)
            bar.update(event.done - bar.n)
        elif self._has_bars and isinstance(event, TokenizerProgress | TeacherProgress):
            self._update_preparation_bar(event)
        elif self._has_bars and isinstance(event, StepFinished):
            self._update_training_bar(event)

    def close(self) -> None:
        """Remove the current bar, if there is one."""
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _is_shown(self, line: ConsoleLine) -> bool:
        if self._quiet:
            return line.kind == "warn"
        if line.kind == "detail":
            return self._verbose
        return not (line.kind == "progress" and self._has_bars)

    def _update_preparation_bar(self, event: TokenizerProgress | TeacherProgress) -> None:
        bar = self._current_bar(
            title="Tokenising" if isinstance(event, TokenizerProgress) else "Teacher",
            bar_format="{desc}: {unit}" if event.done is None else _BAR_FORMAT + ", {remaining} left",
        )
        seconds = bar.format_dict["elapsed"]
        speed = f", {event.words / seconds:,.0f} words/s" if seconds > 1 else ""
        bar.unit = f"{event.words:,} words{speed}"
        bar.update(min(1, event.done or 0) - bar.n)

    def _update_training_bar(self, event: StepFinished) -> None:
        bar = self._current_bar(title="Training", bar_format=_BAR_FORMAT)
        speed = self._speed
        speed.update(event)
        if (loss := event.stats.mean) is not None:
            self._smoothed_loss = 0.9 * self._smoothed_loss + 0.1 * loss if self._smoothed_loss else loss
        time_left = speed.time_left or "?"
        bar.unit = f"loss {self._smoothed_loss:.3f}, {speed.words_per_second:,.0f} words/s, {time_left} left"
        bar.update(event.done - bar.n)

    def _current_bar(self, *, title: str, bar_format: str) -> _ProgressBar:
        """The open bar, or else a new one that runs from 0 to 1."""
        if self._bar is None:
            # Some terminals give no size, and tqdm would then draw nothing.
            size = {"dynamic_ncols": True} if _terminal_has_size() else {"ncols": 80, "nrows": 24}
            self._bar = _ProgressBar(
                desc=title,
                total=1,
                unit="",
                bar_format=bar_format,
                file=sys.stdout,
                leave=False,
                miniters=0,
                mininterval=_REDRAW_SECONDS,
                **size,
            )
        return self._bar


def _terminal_has_size() -> bool:
    try:
        return os.get_terminal_size(sys.stdout.fileno()).lines > 0
    except OSError:
        return False

"""The stopping rules: when a run is over, and how much of it is done."""

import math
from collections.abc import Callable, Sequence

from ..checkpoint.results import Summary
from ..checkpoint.retention import SavePlan
from ..checkpoint.schema import Progress
from ..checkpoint.start import StartPoint
from ..config.load import Settings
from ..errors import ConfigError, InputError
from ..events import Emit, Event, PreparationProgress
from ..optim.schedules import Plateau
from ..utils import clock
from .task import DataSizes

# The time to evaluate a word, as a share of the time to train on one.
_EVALUATION_COST = 0.4
# How far evaluation may overrun a time budget before it is given up.
_GRACE_SECONDS = 2
# After fewer steps, weights are little better than their initial values.
_MIN_USEFUL_STEPS = 20
_SETTING_OF_REASON = {
    "max_epochs": "--pretraining.max_epochs",
    "converged": "--run.max_words",
    "min_learn_rate": "the schedule's min_rate",
}


class Budget:
    def __init__(self, settings: Settings, sizes: DataSizes, plateaus: Sequence[Plateau]) -> None:
        run = settings.run
        if (run.patience or plateaus) and not sizes.valid:
            rule = "run.patience" if run.patience else "The Plateau schedule"
            raise ConfigError(
                f"{rule} needs validation, but no text is held out.\n"
                "Raise run.valid_share, or name a corpus in run.valid."
            )
        self._max_epochs = settings.pretraining.max_epochs
        self._max_words = run.max_words
        self._max_steps = run.max_steps
        # A budget in words or steps is used in full.
        may_end_early = run.max_minutes and not (run.max_words or run.max_steps)
        self._enough_words = sizes.enough_words if may_end_early else math.inf
        self._max_minutes = run.max_minutes
        self._patience = run.patience
        self._plateaus = plateaus
        self._sizes = sizes
        # One rank scores the test corpus alone, so each of its words takes as long as a word for every rank.
        self._final_words = sizes.valid + sizes.test * run.workers

    def stop_reason(self, progress: Progress) -> str | None:
        """The first rule that holds, if any does."""
        losses = progress.valid_losses
        rules = {
            "max_words": self._max_words and progress.words >= self._max_words,
            "max_steps": self._max_steps and progress.step >= self._max_steps,
            "max_epochs": progress.epoch >= self._max_epochs,
            "converged": progress.words >= self._enough_words,
            "patience": self._patience and losses and len(losses) - losses.index(min(losses)) > self._patience,
            "min_learn_rate": any(plateau.is_exhausted(losses) for plateau in self._plateaus),
            # However long preparation took, a run makes one step, so that it has weights to give.
            "max_minutes": progress.step and self._share_of_time(progress) >= 1,
        }
        return next((name for name, holds in rules.items() if holds), None)

    def check_start(self, start: StartPoint) -> None:
        """Refuse a `--resume-path` that is already at or beyond the budget."""
        progress = start.metadata.progress
        if not start.is_continuation and (reason := self.stop_reason(progress)):
            raise InputError(
                f"Nothing is left to do: {start.source} goes on at epoch {progress.epoch}, "
                f"and {reason} is already reached.\n"
                f"Change {_SETTING_OF_REASON.get(reason, f'--run.{reason}')} to train further."
            )

    def share_done(self, progress: Progress, next_words: int = 0) -> float:
        """From 0 to 1, by whichever budget is furthest used: now, or half way through a step of `next_words`.

        Schedules use the latter, so that neither the first step nor the last has a rate of zero.
        """
        epochs = progress.epoch + min(1.0, (progress.epoch_totals.words + next_words / 2) / self._sizes.epoch)
        shares = [
            epochs / self._max_epochs,
            (progress.words + next_words / 2) / self._max_words if self._max_words else 0,
            (progress.words + next_words / 2) / self._enough_words,
            (progress.step + bool(next_words) / 2) / self._max_steps if self._max_steps else 0,
            self._share_of_time(progress) * (1 + next_words / 2 / max(progress.words, 1)),
        ]
        return min(1.0, max(shares))

    def save_plan(self, progress: Progress) -> SavePlan:
        words_per_minute = 60 * progress.words / progress.seconds if progress.seconds else 0.0
        share_of_time = self._share_of_time(progress)
        words_left = min(
            (self._max_epochs - progress.epoch) * self._sizes.epoch,
            self._max_words - progress.words if self._max_words else math.inf,
            self._enough_words - progress.words,
            (self._max_steps - progress.step) * self._sizes.step if self._max_steps else math.inf,
            progress.words * (1 / share_of_time - 1) if share_of_time else math.inf,
        )
        epochs = max(0, int(words_left)) // self._sizes.epoch
        return SavePlan(
            words=words_left,
            minutes=words_left / words_per_minute if words_per_minute else 0.0,
            epochs=epochs,
            saved_epochs=math.ceil(epochs / max(1, math.ceil(self._sizes.min_valid_interval / self._sizes.epoch))),
            steps_per_epoch=self._sizes.epoch // max(1, self._sizes.step),
            may_stop_early=bool((self._max_minutes and not share_of_time) or self._patience or self._plateaus),
        )

    def overrun_check(self, progress: Progress) -> Callable[[], bool]:
        """A function that tells whether an evaluation that starts now has overrun the time budget."""
        seconds_left = 60 * (self._max_minutes or math.inf) - progress.prepare_seconds - progress.seconds
        end = clock.now() + max(0, seconds_left) + _GRACE_SECONDS
        return lambda: clock.now() > end

    def _share_of_time(self, progress: Progress) -> float:
        """Of the time that is left after preparation, less an estimate for the last validation and the test."""
        if not self._max_minutes:
            return 0.0
        allowed = (60 * self._max_minutes - progress.prepare_seconds) * self._sizes.share_of_time
        if allowed <= 0:
            return 1.0
        evaluation = _EVALUATION_COST * self._final_words * progress.seconds / max(progress.words, 1)
        return progress.seconds / (allowed - min(evaluation, allowed / 2))


class CacheFillTimer:
    """Passes events on, and tells from them how long preparation spent on work that the cache lacked."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._started_at = clock.now()
        self._has_filled = False

    def emit(self, event: Event) -> None:
        self._has_filled |= isinstance(event, PreparationProgress)
        self._emit(event)

    def seconds(self) -> float:
        return clock.now() - self._started_at if self._has_filled else 0.0


def short_run_warning(summary: Summary) -> str | None:
    """Only a time budget gives one. With any other, the user has chosen the number of steps."""
    steps = summary["steps"]
    if summary["stop_reason"] != "max_minutes" or steps >= _MIN_USEFUL_STEPS:
        return None
    return (
        f"run.max_minutes left time for only {steps} {'step' if steps == 1 else 'steps'}, too few to be of use. "
        f"Preparation took {summary['prepare_seconds']:,.0f} s, and training {summary['seconds']:,.0f} s.\n"
        "Run it again with a larger --run.max_minutes and --overwrite. What was compiled or downloaded is kept."
    )

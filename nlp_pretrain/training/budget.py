"""When a run is over, and how much of it is done."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..config.load import Settings
from ..errors import ConfigError
from .schedules import Plateau, RunSchedule
from .state import Progress

# A forward pass takes about this share of a training step.
_VALIDATION_COST = 0.4
_GRACE_SECONDS = 2


@dataclass(frozen=True)
class Budget:
    max_epochs: int
    max_words: int | None
    max_steps: int | None
    max_minutes: float | None
    patience: int | None
    plateaus: Sequence[Plateau]
    epoch_words: int
    # The words to score after the last step.
    closing_words: int

    def spent(self, progress: Progress) -> str | None:
        """Why the run should stop, if it should."""
        losses = progress.valid_losses
        reasons = {
            "max_words": self.max_words and progress.words >= self.max_words,
            "max_steps": self.max_steps and progress.step >= self.max_steps,
            "max_epochs": progress.epoch >= self.max_epochs,
            "patience": self.patience and losses and len(losses) - losses.index(min(losses)) > self.patience,
            "min_learn_rate": any(plateau.is_exhausted(losses) for plateau in self.plateaus),
            # However long preparation took, a run makes one step, so that it has weights to give.
            "max_minutes": progress.step and self._share_of_time(progress) >= 1,
        }
        return next((name for name, holds in reasons.items() if holds), None)

    def done(self, progress: Progress, next_words: int = 0) -> float:
        """The share used of the budget that will end the run: now, or half way through a step of `next_words`."""
        epochs = progress.epoch + min(1.0, (progress.this_epoch.words + next_words / 2) / self.epoch_words)
        shares = [
            epochs / self.max_epochs,
            (progress.words + next_words / 2) / self.max_words if self.max_words else 0,
            (progress.step + bool(next_words) / 2) / self.max_steps if self.max_steps else 0,
            self._share_of_time(progress) * (1 + next_words / 2 / max(progress.words, 1)),
        ]
        return min(1.0, max(shares))

    @staticmethod
    def remedy(reason: str) -> str:
        sections = {"max_epochs": "--pretraining.max_epochs", "min_learn_rate": "the schedule's min_rate"}
        return f"Change {sections.get(reason, f'--run.{reason}')} to train further."

    def deadline(self, progress: Progress) -> Callable[[], bool]:
        """A test of whether scoring that starts now has overrun the time budget."""
        left = 60 * (self.max_minutes or math.inf) - progress.prepare_seconds - progress.seconds
        end = time.perf_counter() + max(0, left) + _GRACE_SECONDS
        return lambda: time.perf_counter() > end

    def _share_of_time(self, progress: Progress) -> float:
        if not self.max_minutes:
            return 0.0
        allowed = 60 * self.max_minutes - progress.prepare_seconds
        closing = _VALIDATION_COST * self.closing_words * progress.seconds / max(progress.words, 1)
        return progress.seconds / (allowed - min(closing, allowed / 2)) if allowed > 0 else 1.0


def build_budget(
    settings: Settings, schedules: Sequence[RunSchedule], epoch_words: int, valid_words: int, test_words: int
) -> Budget:
    run, plateaus = settings.run, [schedule for schedule in schedules if isinstance(schedule, Plateau)]
    if (run.patience or plateaus) and not valid_words:
        raise ConfigError(
            f"{'run.patience' if run.patience else 'The Plateau schedule'} needs validation, but no text is held out.\n"
            "Raise run.valid_share, or name a corpus in run.valid."
        )
    limits = settings.pretraining.max_epochs, run.max_words, run.max_steps, run.max_minutes, run.patience
    return Budget(*limits, plateaus, epoch_words, valid_words + test_words)

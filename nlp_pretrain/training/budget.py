"""When a run is over."""

from dataclasses import dataclass, replace

from ..config.load import Settings
from .state import Progress


@dataclass(frozen=True)
class Budget:
    max_epochs: int
    max_words: int | None
    max_steps: int | None

    @classmethod
    def from_settings(cls, settings: Settings) -> "Budget":
        return cls(settings.pretraining.max_epochs, settings.run.max_words, settings.run.max_steps)

    def spent(self, progress: Progress) -> str | None:
        """The name of a budget that is used up, if one is."""
        used = {"max_words": progress.words, "max_steps": progress.step, "max_epochs": progress.epoch}
        limits = {name: getattr(self, name) for name in used}
        return next((name for name, limit in limits.items() if limit is not None and used[name] >= limit), None)

    def is_overshot(self, progress: Progress) -> bool:
        """Whether a run with this budget would have stopped before it came so far."""
        before_last_step = replace(
            progress,
            epoch=progress.epoch - (progress.batch == 0),
            step=progress.step - 1,
            words=progress.words - progress.batch_words,
        )
        return self.spent(before_last_step) is not None

    @staticmethod
    def setting(name: str) -> str:
        return f"{'pretraining' if name == 'max_epochs' else 'run'}.{name}"

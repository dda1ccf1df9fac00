"""When to validate."""

from ...events import RunWarning
from ...utils.stats import LossStats
from ..state import TrainerState
from ..trainer import Hook, Trainer, Validation


class ValidationHook(Hook):
    """Validates after each epoch, each time that `every_words` more have passed, and when a stopping rule holds."""

    def __init__(self, *, every_words: int | None) -> None:
        self._every_words = every_words

    def before_step(self, trainer: Trainer) -> None:
        # Before a step and not after one, so that a run that stops with an epoch's last step validates only once.
        is_due = self._is_due(trainer.state)
        if is_due or trainer.state.stop_reason:
            self._validate(trainer, ends_epoch=False, is_scheduled=is_due)

    def on_epoch_end(self, trainer: Trainer) -> None:
        state = trainer.state
        is_due = state.words - state.words_at_validation >= trainer.task.sizes.min_valid_interval
        if is_due or state.stop_reason:
            self._validate(trainer, ends_epoch=True, is_scheduled=is_due)

    def _is_due(self, state: TrainerState) -> bool:
        every = self._every_words
        return every is not None and state.words // every > state.words_at_validation // every

    def _validate(self, trainer: Trainer, *, ends_epoch: bool, is_scheduled: bool) -> None:
        is_late = trainer.budget.overrun_check(trainer.state)
        stats = trainer.evaluate("valid", should_stop=lambda: trainer.comm.signals.received or is_late())
        trainer.raise_if_interrupted()
        if stats is None:
            trainer.emit(RunWarning("The time ran out during validation, so these weights are not validated."))
            stats = LossStats()
        trainer.record_validation(Validation(stats=stats, ends_epoch=ends_epoch, is_scheduled=is_scheduled))

"""When to validate. The stopping rules are applied here too, since a run always ends with a validation."""

from dataclasses import replace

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
        if is_due or trainer.budget.stop_reason(trainer.state):
            self._validate(trainer, ends_epoch=False, is_scheduled=is_due)

    def end_epoch(self, trainer: Trainer) -> None:
        self._validate(trainer, ends_epoch=True, is_scheduled=True)

    def _is_due(self, state: TrainerState) -> bool:
        every = self._every_words
        return every is not None and state.words // every > state.words_at_validation // every

    def _validate(self, trainer: Trainer, *, ends_epoch: bool, is_scheduled: bool) -> None:
        state = trainer.state
        is_late = trainer.budget.deadline(state)
        stats = trainer.evaluate("valid", should_stop=lambda: trainer.comm.signals.received or is_late())
        trainer.raise_if_interrupted()
        if stats is None:
            trainer.emit(RunWarning("The time ran out during validation, so these weights are not validated."))
            stats = LossStats()
        trainer.update_clock()
        if is_scheduled:
            state.words_at_validation = state.words
            if stats.mean is not None:
                state.valid_losses.append(stats.mean)
        state.stop_reason = trainer.budget.stop_reason(replace(state, epoch=state.epoch + 1) if ends_epoch else state)
        validation = Validation(stats=stats, ends_epoch=ends_epoch, is_scheduled=is_scheduled)
        for hook in trainer.hooks:
            hook.after_validation(trainer, validation)

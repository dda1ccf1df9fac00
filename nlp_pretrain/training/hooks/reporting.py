"""Turning the trainer's progress into events."""

from ...checkpoint.schema import RunningTotals
from ...data.sampler import StepBatches
from ...events import ProgressReport, StepFinished
from ...utils.stats import LossStats
from ..trainer import Hook, Trainer, Validation


class ReportingHook(Hook):
    """Emits an event after each step, and a report every `every_steps` steps and at each validation."""

    def __init__(self, *, run_id: str, every_steps: int) -> None:
        self._run_id = run_id
        self._every_steps = every_steps

    def before_step(self, trainer: Trainer) -> None:
        # Before the next step, so that a step that is followed by a validation has one report and not two.
        state = trainer.state
        if state.step % self._every_steps == 0 and state.report_totals.words:
            self._report(trainer, valid=None)

    def after_step(self, trainer: Trainer, step: StepBatches, stats: LossStats) -> None:
        state = trainer.state
        trainer.emit(
            StepFinished(
                epoch=state.epoch,
                words=state.words,
                total_loss=state.total_loss,
                step_words=step.words,
                stats=stats,
                done=trainer.budget.share_done(state),
            )
        )

    def after_validation(self, trainer: Trainer, validation: Validation) -> None:
        self._report(trainer, valid=validation.stats)

    def _report(self, trainer: Trainer, valid: LossStats | None) -> None:
        trainer.wait_for_update()
        state = trainer.state
        trainer.emit(
            ProgressReport(
                run_id=self._run_id,
                number=state.n_reports,
                epoch=state.epoch,
                step=state.step,
                words=state.words,
                seconds=state.seconds,
                loss=state.report_totals.mean_loss,
                learn_rate=state.learn_rate,
                grad_norm=state.grad_norm,
                words_per_second=state.report_totals.words_per_second,
                valid=valid,
            )
        )
        state.n_reports += 1
        state.report_totals = RunningTotals()

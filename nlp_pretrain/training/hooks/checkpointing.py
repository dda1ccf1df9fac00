"""When to save, and which saves get a numbered weights file and a line in the log."""

from ...checkpoint.folder import epoch_file
from ...checkpoint.manager import CheckpointManager
from ...checkpoint.schema import INTERRUPTED
from ...config.load import Settings
from ...data.sampler import StepBatches
from ...utils.stats import LossStats
from ..trainer import Hook, Trainer, Validation


class CheckpointHook(Hook):
    """Saves after each validation, every `save_every_minutes`, and on a signal.

    Every `n_save_every` batches it writes the weights alone, since the whole state is up to ten times their size.
    """

    def __init__(self, checkpoints: CheckpointManager, settings: Settings) -> None:
        self._checkpoints = checkpoints
        self._every_batches = settings.pretraining.n_save_every
        self._every_epochs = settings.pretraining.n_save_epoch or 1
        self._every_seconds = 60 * settings.run.save_every_minutes
        # The clock after the last save, or else before the first step.
        self._saved_at: float | None = None
        self._has_saved = False
        # From an epoch's validation, for its save.
        self._is_epoch_validated = False
        self._epoch_file: str | None = None
        self._epoch_loss: float | None = None

    def before_step(self, trainer: Trainer) -> None:
        if self._saved_at is None:
            self._saved_at = trainer.comm.clock()

    def after_step(self, trainer: Trainer, step: StepBatches, stats: LossStats) -> None:
        state = trainer.state
        every = self._every_batches
        file = None
        if every and state.batch // every > (state.batch - step.n_batches) // every:
            file = epoch_file(state.epoch, is_complete=False)
            self._checkpoints.add_log_entry(state, file, LossStats())
        is_due = self._saved_at is not None and trainer.comm.clock() - self._saved_at >= self._every_seconds
        # Weights with no state beside them would pass for another run's.
        if is_due or (file and not self._has_saved):
            self._save(trainer, file=file)
        elif file:
            trainer.raise_if_diverged(is_final=False)
            with trainer.comm.unmonitored():
                self._checkpoints.save_weights(trainer.task, file)
            trainer.comm.barrier()

    def after_validation(self, trainer: Trainer, validation: Validation) -> None:
        state = trainer.state
        has_file = validation.ends_epoch and (state.stop_reason or state.epoch % self._every_epochs == 0)
        file = epoch_file(state.epoch, is_complete=True) if has_file else None
        if file or state.stop_reason:
            self._checkpoints.add_log_entry(state, file, validation.stats)
        if validation.ends_epoch:
            # The save waits until the state is in the next epoch, so that a resumed run doesn't validate again.
            self._is_epoch_validated = True
            self._epoch_file = file
            self._epoch_loss = validation.stats.mean
        else:
            self._save(trainer, valid_loss=validation.stats.mean)

    def after_epoch_advance(self, trainer: Trainer) -> None:
        if self._is_epoch_validated:
            self._is_epoch_validated = False
            self._save(trainer, file=self._epoch_file, valid_loss=self._epoch_loss)

    def on_interrupt(self, trainer: Trainer) -> None:
        self._save(trainer, is_interrupted=True)

    def _save(
        self,
        trainer: Trainer,
        *,
        file: str | None = None,
        valid_loss: float | None = None,
        is_interrupted: bool = False,
    ) -> None:
        state = trainer.state
        trainer.raise_if_diverged(is_final=bool(state.stop_reason) and not is_interrupted)
        stop_reason = INTERRUPTED if is_interrupted else state.stop_reason
        with trainer.comm.unmonitored():
            self._checkpoints.save(
                trainer.task, state, state.snapshot, file=file, valid_loss=valid_loss, stop_reason=stop_reason
            )
            if not (self._has_saved or stop_reason):
                # Only now is the speed known, and with it how many saves the time will bring.
                self._checkpoints.check_disk_space(trainer.task, trainer.budget.save_plan(state), is_quiet=True)
        trainer.comm.barrier()
        self._saved_at = trainer.comm.clock()
        self._has_saved = True

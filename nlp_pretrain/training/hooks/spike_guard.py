"""Rolling back to a snapshot when the loss jumps."""

import math

from ...checkpoint.schema import SpikeStats
from ...config.schema import RunSettings
from ...errors import PretrainError
from ...events import RunWarning
from ..trainer import Hook, Trainer, Validation

# The loss's mean and variance are moving averages over about this many steps.
_WINDOW = 20
_MIN_STEPS = 3
# Small batches are noisy, so a spike must also be this many standard deviations above the mean.
_MIN_DEVIATIONS = 6
# The loss on the fixed batch must have risen by this share of the step's excess.
_MIN_FIXED_RISE = 1 / 3
# No text is so much harder than the texts were at their hardest, which is usually at the start.
_MAX_HARDNESS = 5
# Spikes count towards `max_spikes` only while each is within this many steps of the one before.
_MAX_STEPS_APART = 500


class SpikeGuard(Hook):
    """A loss is a spike if `loss - mean > max((spike_factor - 1) * |mean|, 6 * deviation)`, and the loss on a
    fixed batch has risen too since the snapshot. If that has not, the weights are sound and the batch is merely hard.

    The weights and the optimizer then return to the snapshot. The counters do not, so training goes on with the next
    batch. Snapshots are taken at points that depend only on the step, so that a resumed run has the same ones.
    """

    def __init__(self, run: RunSettings) -> None:
        self._factor = run.spike_factor or math.inf
        self._snapshot_every = run.snapshot_every
        self._max_spikes = run.max_spikes

    def allows_update(self, trainer: Trainer, loss: float) -> bool:
        state = trainer.state
        spikes = state.spikes
        if state.snapshot and self._is_spike(spikes, loss) and not self._is_hard_batch(trainer, loss):
            self._roll_back(trainer, loss)
            return False
        spikes.n_steps += 1
        weight = 1 / min(spikes.n_steps, _WINDOW)
        excess = loss - spikes.mean
        spikes.mean += weight * excess
        spikes.peak_mean = max(spikes.peak_mean, abs(spikes.mean))
        spikes.variance = (1 - weight) * (spikes.variance + weight * excess**2)
        # Before the update, the weights are those whose loss has just been seen to be no spike.
        if not state.snapshot or state.step - spikes.snapshot_step >= self._snapshot_every:
            self._take_snapshot(trainer)
        return True

    def after_validation(self, trainer: Trainer, validation: Validation) -> None:
        """A checkpoint follows. If the snapshot is of the same weights, it needs no second copy of them."""
        if not (validation.is_scheduled and trainer.state.snapshot):
            return
        loss = trainer.fixed_batch_loss().mean
        if loss is not None and math.isfinite(loss) and not self._is_spike(trainer.state.spikes, loss):
            self._take_snapshot(trainer)

    def _is_spike(self, spikes: SpikeStats, loss: float) -> bool:
        limit = max((self._factor - 1) * abs(spikes.mean), _MIN_DEVIATIONS * math.sqrt(spikes.variance))
        return spikes.n_steps >= _MIN_STEPS and loss - spikes.mean > limit

    def _is_hard_batch(self, trainer: Trainer, loss: float) -> bool:
        spikes = trainer.state.spikes
        if loss > _MAX_HARDNESS * spikes.peak_mean:
            return False
        now = trainer.fixed_batch_loss().mean
        if now is None or spikes.snapshot_fixed_loss is None or not math.isfinite(now):
            return False
        return now - spikes.snapshot_fixed_loss <= _MIN_FIXED_RISE * (loss - spikes.mean)

    def _take_snapshot(self, trainer: Trainer) -> None:
        snapshot = trainer.state.snapshot
        spikes = trainer.state.spikes
        spikes.snapshot_step = trainer.state.step
        spikes.snapshot_mean = spikes.mean
        spikes.snapshot_variance = spikes.variance
        fixed_loss = trainer.fixed_batch_loss().mean
        spikes.snapshot_fixed_loss = fixed_loss if fixed_loss is not None and math.isfinite(fixed_loss) else None
        # The last snapshot's arrays are reused, since allocating takes longer than copying.
        for name, array in trainer.task.state_dict().items():
            if name in snapshot and snapshot[name].shape == array.shape:
                snapshot[name][...] = array
            else:
                snapshot[name] = array.copy()

    def _roll_back(self, trainer: Trainer, loss: float) -> None:
        spikes = trainer.state.spikes
        step = trainer.state.step
        spikes.n_recent_spikes = 1 if step - spikes.last_spike_step > _MAX_STEPS_APART else spikes.n_recent_spikes + 1
        spikes.last_spike_step = step
        spiked = f"The loss spiked at step {step}, from about {spikes.mean:.4g} to {loss:.4g}"
        if spikes.n_recent_spikes > self._max_spikes:
            raise PretrainError(
                f"{spiked}. That makes {spikes.n_recent_spikes} spikes close together: the run has diverged.\n"
                "The files saved so far are whole. Lower the learning rate and go on with --resume-path or, "
                "if the texts are the cause, add --run.spike_factor null."
            )
        trainer.task.load_state_dict(trainer.state.snapshot)
        # Early in a run, the snapshot's loss is well above the latest mean, and would itself look like a spike.
        spikes.mean = spikes.snapshot_mean
        spikes.variance = spikes.snapshot_variance
        skipped = f"skipped the batches of steps {spikes.snapshot_step} to {step}"
        trainer.emit(RunWarning(f"{spiked}. Rolled back to step {spikes.snapshot_step}, and {skipped}."))

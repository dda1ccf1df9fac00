"""Rolling back when the loss jumps."""

import math

from ..config.schema import RunSettings
from ..errors import PretrainError
from ..notices import Caution, Emit
from .optimizers import Arrays, Updater
from .state import Progress

# The usual loss is a moving average over about this many steps.
_MEMORY = 20
_MIN_STEPS_SEEN = 3
# Small batches are noisy, so a spike must also be this many deviations above the usual.
_DEVIATIONS = 6
# Spikes this many steps apart are not held against each other.
_FORGIVEN_AFTER = 500


class SpikeGuard:
    def __init__(
        self, settings: RunSettings, progress: Progress, updater: Updater, snapshot: Arrays, emit: Emit
    ) -> None:
        self._settings, self._progress, self._updater, self._emit = settings, progress, updater, emit
        self.snapshot = snapshot if settings.spike_factor else {}

    def admit(self, loss: float) -> bool:
        """Judge a step's mean loss before its update. After a spike, the weights are the snapshot's."""
        if not self._settings.spike_factor:
            return True
        watch, step = self._progress.spikes, self._progress.step
        excess = loss - watch.mean
        if self.snapshot and self._is_spike(loss):
            self._roll_back(loss)
            return False
        watch.seen += 1
        weight = 1 / min(watch.seen, _MEMORY)
        watch.mean += weight * excess
        watch.variance = (1 - weight) * (watch.variance + weight * excess**2)
        # Taken here, the snapshot is of weights whose loss has just been seen to be sound.
        if not self.snapshot or step - watch.snapshot_step >= self._settings.snapshot_every:
            self._take_snapshot()
        return True

    def snapshot_if_sound(self, loss: float | None) -> None:
        """Between steps, given a loss of the present weights. A state saved now then needs no second copy."""
        if self.snapshot and loss is not None and math.isfinite(loss) and not self._is_spike(loss):
            self._take_snapshot()

    @property
    def older_snapshot(self) -> Arrays:
        """The snapshot, unless it is of the present weights."""
        return {} if self._progress.spikes.snapshot_step == self._progress.step else self.snapshot

    def _is_spike(self, loss: float) -> bool:
        watch, factor = self._progress.spikes, self._settings.spike_factor or math.inf
        limit = max((factor - 1) * abs(watch.mean), _DEVIATIONS * math.sqrt(watch.variance))
        return watch.seen >= _MIN_STEPS_SEEN and loss - watch.mean > limit

    def _take_snapshot(self) -> None:
        watch, step = self._progress.spikes, self._progress.step
        watch.snapshot_step, watch.snapshot_mean, watch.snapshot_variance = step, watch.mean, watch.variance
        # Into the last one's arrays, since fresh memory takes longer to get than to fill.
        for name, array in self._updater.to_arrays().items():
            if name in self.snapshot and self.snapshot[name].shape == array.shape:
                self.snapshot[name][...] = array
            else:
                self.snapshot[name] = array.copy()

    def _roll_back(self, loss: float) -> None:
        watch, step = self._progress.spikes, self._progress.step
        watch.count = 1 if step - watch.last_step > _FORGIVEN_AFTER else watch.count + 1
        watch.last_step = step
        spike = f"The loss spiked at step {step}, from about {watch.mean:.4g} to {loss:.4g}"
        if watch.count > self._settings.max_spikes:
            raise PretrainError(
                f"{spike}. That makes {watch.count} spikes close together: the run has diverged.\n"
                "The files saved so far are whole. Lower the learning rate and go on with --resume-path or, "
                "if the texts are the cause, add --run.spike_factor null."
            )
        self._updater.from_arrays(self.snapshot)
        # Early in a run, the snapshot's usual loss is well above the latest.
        watch.mean, watch.variance = watch.snapshot_mean, watch.snapshot_variance
        skipped = f"skipped the batches of steps {watch.snapshot_step} to {step}"
        self._emit(Caution(f"{spike}. Rolled back to step {watch.snapshot_step}, and {skipped}."))

"""The training loop."""

import json
import math
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from thinc.api import Model

from ..config.load import Settings
from ..data.batch import Batch
from ..data.order import Batches
from ..engines.base import Engine
from ..errors import Interrupted, PretrainError
from ..notices import Caution, Emit
from ..objectives import Score
from .budget import Budget
from .checkpoints import Checkpoints
from .events import Stepped, Validated
from .optimizers import Arrays, Updater
from .signals import DeferredSignals
from .state import Record
from .summary import log_entry, summarise

# So many steps in a row that are not finite mean that the run has diverged.
MAX_BAD_STEPS = 5


@dataclass
class Loop:
    record: Record
    batches: Batches
    engine: Engine
    updater: Updater
    saved_model: Model
    checkpoints: Checkpoints
    settings: Settings
    # What the summary says of the corpus, the engine and the like.
    facts: dict[str, Any]
    emit: Emit
    _signals: DeferredSignals = field(default_factory=DeferredSignals)
    _clock: float = 0.0
    _saved_at: float = 0.0
    _has_stepped: bool = False
    # The latest batch whose loss was finite.
    _sound_batch: Batch | None = None

    def __post_init__(self) -> None:
        self.budget = Budget.from_settings(self.settings)

    def settle_if_finished(self) -> bool:
        """Whether nothing is left to do. A run that stands in mid-epoch must still validate and log its end."""
        record = self.record
        reason = self.budget.spent(record.progress)
        if reason and not record.has_stopped and record.progress.batch == 0:
            record.summary = summarise(record, reason, self.facts)
        return bool(reason) and record.has_stopped

    def run(self) -> None:
        progress = self.record.progress
        self._clock = self._saved_at = time.perf_counter()
        with self._signals, np.errstate(all="ignore"):
            while progress.batch or not self.budget.spent(progress):
                for batch in self.batches.epoch(progress.epoch, progress.batch):
                    if self.budget.spent(progress):
                        return self._validate_and_save(ends_epoch=False)
                    self._stop_if_signalled()
                    self._step(batch)
                    self._save_if_due()
                self._validate_and_save(ends_epoch=True)

    def _step(self, batch: Batch) -> None:
        progress, score = self.record.progress, Score()
        if scored := self.engine.count(batch):
            score = self.engine.train(batch, 1 / scored)
            if math.isfinite(score.loss) and self.updater.update():
                progress.bad_steps, self._sound_batch = 0, batch
            else:
                self._skip_step()
                score = Score()
        self.updater.advance_schedules()
        progress.count(len(batch), score)
        self._has_stepped = True
        self.emit(Stepped(progress.epoch, progress.words, progress.total_loss, len(batch), score))

    def _skip_step(self) -> None:
        progress = self.record.progress
        self.updater.discard()
        progress.bad_steps += 1
        if progress.bad_steps >= MAX_BAD_STEPS:
            raise self._diverged()
        self.emit(Caution(f"Skipped step {progress.step}: its loss or gradient is not finite."))

    def _save_if_due(self) -> None:
        progress, every = self.record.progress, self.settings.pretraining.n_save_every
        if every and progress.batch % every == 0:
            self._log(valid_loss=None)
            self._save([f"model{progress.epoch}.temp.bin"])
        elif time.perf_counter() - self._saved_at >= 60 * self.settings.run.save_every_minutes:
            self._save([])

    def _stop_if_signalled(self) -> None:
        if self._signals.received is None:
            return
        if self._has_stepped:
            self._save([], stop_reason="interrupted")
        raise Interrupted(
            f"Interrupted after {self.record.progress.words:,} words. "
            + ("The state is saved." if self._has_stepped else "There was nothing new to save."),
            self._signals.received,
        )

    def _validate_and_save(self, ends_epoch: bool) -> None:
        progress, every = self.record.progress, self.settings.pretraining.n_save_epoch
        epoch, valid_loss = progress.epoch, self._validate()
        is_last = bool(self.budget.spent(progress)) or epoch + 1 >= self.budget.max_epochs
        is_kept = ends_epoch and (not every or epoch % every == 0 or is_last)
        if is_kept or not ends_epoch:
            self._log(valid_loss)
        if ends_epoch:
            progress.next_epoch()
        self._save([f"model{epoch}.bin"] * is_kept, valid_loss, self.budget.spent(progress))
        self.emit(Validated(valid_loss))

    def _validate(self) -> float | None:
        """The loss of the weights as they would be saved."""
        score = Score()
        with self.updater.averaged():
            for batch in self.batches.validation():
                if self._signals.received:
                    break
                score += self.engine.evaluate(batch)
        self._stop_if_signalled()
        if not math.isfinite(score.loss):
            raise self._diverged()
        return score.mean

    def _log(self, valid_loss: float | None) -> None:
        self._tick()
        entry = log_entry(self.record.progress, valid_loss, float(self.updater.optimizer.learn_rate))
        self.record.log.append(json.dumps(entry))

    def _save(self, files: list[str], valid_loss: float | None = None, stop_reason: str | None = None) -> None:
        record, progress = self.record, self.record.progress
        arrays = self.updater.to_arrays()
        self._check_sound(arrays, is_final=stop_reason not in (None, "interrupted"))
        with self.updater.averaged():
            weights = self.saved_model.to_bytes()
        self._tick()
        self.checkpoints.consider_best(weights, progress.epoch - (progress.batch == 0), valid_loss)
        record.summary = summarise(record, stop_reason, self.facts) if stop_reason else None
        self.checkpoints.save(weights, arrays, files)
        self._saved_at = time.perf_counter()

    def _check_sound(self, arrays: Arrays, is_final: bool) -> None:
        """Weights that have diverged must never replace good ones. They may be finite and yet overflow in use."""
        progress = self.record.progress
        ends_badly = is_final and progress.bad_steps >= max(1, min(2, progress.step))
        overflows = self._sound_batch is not None and not math.isfinite(self.engine.evaluate(self._sound_batch).loss)
        if ends_badly or overflows or not all(np.isfinite(array).all() for array in arrays.values()):
            raise self._diverged()

    def _tick(self) -> None:
        before, self._clock = self._clock, time.perf_counter()
        self.record.progress.seconds += self._clock - before
        self.record.progress.epoch_seconds += self._clock - before

    def _diverged(self) -> PretrainError:
        return PretrainError(
            f"The run diverged at step {self.record.progress.step}: its loss or weights are no longer finite.\n"
            "The files saved before that are whole. Lower pretraining.optimizer.learn_rate, "
            "and go on from one with --resume-path."
        )

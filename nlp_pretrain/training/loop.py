"""The training loop."""

import numpy as np

from ..data.order import Batches
from ..errors import Interrupted
from ..notices import Caution
from ..objectives import Score
from .events import Stepped
from .recorder import Recorder
from .signals import DeferredSignals


class Loop:
    def __init__(self, batches: Batches, recorder: Recorder) -> None:
        self._batches, self._recorder, self._budget = batches, recorder, recorder.budget
        self._progress, self._settings = recorder.record.progress, recorder.settings.run
        self._first_step = self._progress.step
        self._signals = DeferredSignals()

    def run(self) -> None:
        progress, budget, recorder = self._progress, self._budget, self._recorder
        with self._signals, np.errstate(all="ignore"):
            while progress.batch or not budget.spent(progress):
                for batches in self._batches.steps(progress.epoch, progress.batch):
                    if budget.spent(progress) or self._is_validation_due():
                        self._validate_and_save(ends_epoch=False)
                        if recorder.record.has_stopped:
                            return
                    elif progress.step % self._settings.report_every == 0 and progress.since_report.words:
                        recorder.report()
                    self._stop_if_signalled()
                    words = sum(map(len, batches))
                    score = recorder.stepper.step(batches, budget.done(progress, words))
                    recorder.tick()
                    done = budget.done(progress)
                    recorder.emit(Stepped(progress.epoch, progress.words, progress.total_loss, words, score, done))
                    recorder.save_if_due(len(batches))
                self._validate_and_save(ends_epoch=True)

    def _is_validation_due(self) -> bool:
        every, progress = self._settings.valid_every_words, self._progress
        return every is not None and progress.words // every > progress.validated_words // every

    def _validate_and_save(self, ends_epoch: bool) -> None:
        is_late = self._budget.deadline(self._progress)
        valid = self._recorder.score(self._batches.validation(), lambda: self._signals.received or is_late())
        self._stop_if_signalled()
        if valid is None:
            self._recorder.emit(Caution("The time ran out during validation, so these weights are not validated."))
        self._recorder.save_validated(valid or Score(), ends_epoch, is_regular=ends_epoch or self._is_validation_due())

    def _stop_if_signalled(self) -> None:
        if self._signals.received is None:
            return
        outcome = "There was nothing new to save."
        if self._progress.step > self._first_step:
            self._recorder.tick()
            self._recorder.save([], stop_reason="interrupted")
            self._recorder.checkpoints.write_summary(self._recorder.record.summary or {})
            outcome = "The state is saved."
        raise Interrupted(f"Interrupted after {self._progress.words:,} words. {outcome}", self._signals.received)

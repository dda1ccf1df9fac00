"""The training loop."""

import numpy as np

from ..data.order import Batches
from ..errors import Interrupted
from ..notices import Caution
from ..objectives import Score
from .events import Stepped
from .recorder import Recorder


class Loop:
    def __init__(self, batches: Batches, recorder: Recorder) -> None:
        self._batches, self._recorder, self._budget = batches, recorder, recorder.budget
        self._progress, self._settings = recorder.record.progress, recorder.settings.run
        self._first_step = self._progress.step
        self._crew = recorder.crew

    def run(self) -> None:
        progress, budget, recorder, crew = self._progress, self._budget, self._recorder, self._crew
        with crew.signals, crew.watched(), np.errstate(all="ignore"):
            while progress.batch or not budget.spent(progress):
                for step in self._batches.steps(progress.epoch, progress.batch, crew.share):
                    if budget.spent(progress) or self._is_validation_due():
                        self._validate_and_save(ends_epoch=False)
                        if recorder.record.has_stopped:
                            return
                    elif progress.step % self._settings.report_every == 0 and progress.since_report.words:
                        recorder.report()
                    self._stop_if_signalled()
                    score = recorder.stepper.step(step, budget.done(progress, step.words))
                    recorder.tick()
                    done = budget.done(progress)
                    recorder.emit(Stepped(progress.epoch, progress.words, progress.total_loss, step.words, score, done))
                    recorder.save_if_due(step.batches)
                self._validate_and_save(ends_epoch=True)

    def _is_validation_due(self) -> bool:
        every, progress = self._settings.valid_every_words, self._progress
        return every is not None and progress.words // every > progress.validated_words // every

    def _validate_and_save(self, ends_epoch: bool) -> None:
        crew, is_late = self._crew, self._budget.deadline(self._progress)
        own = self._recorder.score(self._batches.validation(crew.share), lambda: crew.signals.received or is_late())
        valid = self._recorder.pool(own)
        self._stop_if_signalled()
        if valid is None:
            self._recorder.emit(Caution("The time ran out during validation, so these weights are not validated."))
        self._recorder.save_validated(valid or Score(), ends_epoch, is_regular=ends_epoch or self._is_validation_due())

    def _stop_if_signalled(self) -> None:
        if (number := self._crew.stop_signal) is None:
            return
        outcome = "There was nothing new to save."
        if self._progress.step > self._first_step:
            self._recorder.tick()
            self._recorder.save([], stop_reason="interrupted")
            outcome = "The state is saved."
        raise Interrupted(f"Interrupted after {self._progress.words:,} words. {outcome}", number)

"""What a run does between steps: it keeps time, reports, validates and saves."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from thinc.api import Model

from ..config.load import Settings
from ..data.batch import Batch
from ..notices import Emit
from ..objectives import Score
from .budget import Budget
from .checkpoints import Checkpoints
from .crew import Crew
from .events import Reported
from .retention import unwanted_files
from .state import Record, State, Stretch
from .stepper import Stepper, diverged
from .summary import log_entry, summarise


@dataclass
class Recorder:
    record: Record
    stepper: Stepper
    saved_model: Model
    # Only the first worker has them.
    checkpoints: Checkpoints | None
    budget: Budget
    settings: Settings
    # What the summary says of the corpus, the engine and the like.
    facts: dict[str, Any]
    crew: Crew
    emit: Emit

    def __post_init__(self) -> None:
        self._clock = self._saved_at = self.crew.clock()

    def tick(self) -> None:
        """Bring the run's seconds up to now."""
        before, self._clock = self._clock, self.crew.clock()
        self.record.progress.add_seconds(self._clock - before)

    def report(self, valid: Score | None = None) -> None:
        self.stepper.settle()
        now, recent = self.record.progress, self.record.progress.since_report
        position = self.record.run, now.reports, now.epoch, now.step, now.words, now.seconds
        self.emit(Reported(*position, recent.mean_loss, now.learn_rate, now.grad_norm, recent.rate, valid))
        now.reports, now.since_report = now.reports + 1, Stretch()

    def score(self, batches: Iterable[Batch], should_stop: Callable[[], object]) -> Score | None:
        """The score of the weights as they would be saved, or None if it was told to stop."""
        score = Score()
        with self.stepper.updater.averaged():
            for batch in batches:
                if should_stop():
                    return None
                score += self.stepper.engine.evaluate(batch)
        if not math.isfinite(score.loss):
            raise diverged(self.record.progress)
        return score

    def pool(self, own: Score | None) -> Score | None:
        """The score of all workers' shares, or None if any was told to stop."""
        scores = self.crew.gather(own)
        self.crew.meet()
        return None if None in scores else sum(filter(None, scores), Score())

    def save_if_due(self, new_batches: int) -> None:
        progress, every = self.record.progress, self.settings.pretraining.n_save_every
        if every and progress.batch // every > (progress.batch - new_batches) // every:
            self._log(name := f"model{progress.epoch}.temp.bin", Score())
            self.save([name])
        elif self.crew.clock() - self._saved_at >= 60 * self.settings.run.save_every_minutes:
            self.save([])

    def save_validated(self, valid: Score, ends_epoch: bool, is_regular: bool) -> None:
        """The validation that only closes a run isn't regular: if the run is extended, no rule counts it."""
        progress, every = self.record.progress, self.settings.pretraining.n_save_epoch
        self.tick()
        self.report(valid)
        if is_regular:
            progress.validated_words = progress.words
            progress.valid_losses += [] if valid.mean is None else [valid.mean]
        stop_reason = self.budget.spent(replace(progress, epoch=progress.epoch + ends_epoch))
        is_kept = ends_epoch and (not every or progress.epoch % every == 0 or stop_reason is not None)
        name = f"model{progress.epoch}.bin" if is_kept else None
        if name or stop_reason:
            self._log(name, valid)
        if ends_epoch:
            progress.next_epoch()
        self.save([name] if name else [], valid.mean, stop_reason, may_snapshot=is_regular)

    def save(
        self,
        files: list[str],
        valid_loss: float | None = None,
        stop_reason: str | None = None,
        may_snapshot: bool = False,
    ) -> None:
        """Only a save whose place doesn't follow the clock may move the spike guard's snapshot."""
        probed = self.stepper.check_sound(is_final=stop_reason not in (None, "interrupted"))
        if may_snapshot:
            self.stepper.guard.snapshot_if_sound(probed.mean)
        if self.checkpoints:
            with self.crew.unhurried():
                self._write(self.checkpoints, files, valid_loss, stop_reason)
        else:
            self._summarise(stop_reason)
        self.crew.meet()
        self._saved_at = self.crew.clock()

    def _write(
        self, checkpoints: Checkpoints, files: list[str], valid_loss: float | None, stop_reason: str | None
    ) -> None:
        record, progress, updater = self.record, self.record.progress, self.stepper.updater
        with updater.averaged():
            weights = self.saved_model.to_bytes()
        checkpoints.consider_best(weights, progress.epoch - (progress.batch == 0), valid_loss)
        self._summarise(stop_reason)
        unwanted = unwanted_files(record, self.settings.run, record.has_stopped)
        record.files = [name for name in files if name not in unwanted]
        record.obsolete = sorted({*record.obsolete, *unwanted})
        checkpoints.save(State(record, weights, updater.to_arrays(), self.stepper.guard.older_snapshot))
        if stop_reason == "interrupted":
            checkpoints.write_summary(record.summary or {})

    def _summarise(self, stop_reason: str | None) -> None:
        self.record.summary = summarise(self.record, stop_reason, self.facts) if stop_reason else None

    def _log(self, file: str | None, valid: Score) -> None:
        self.record.log.append(json.dumps(log_entry(self.record.progress, file, valid)))

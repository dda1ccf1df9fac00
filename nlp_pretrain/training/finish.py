"""The end of a run: the test score and the summary."""

from typing import Any

from ..data.corpus import Part
from ..data.order import Batches
from ..notices import Caution
from .folder import RunFolder
from .recorder import Recorder
from .summary import summarise


def settle_if_finished(recorder: Recorder) -> bool:
    """Whether no training is left to do. A run that stands in mid-epoch must still validate and log its end."""
    record = recorder.record
    reason = recorder.budget.spent(record.progress)
    if reason and not record.has_stopped and record.progress.batch == 0:
        record.summary = summarise(record, reason, recorder.facts)
    return bool(reason) and record.has_stopped


def finish(recorder: Recorder, folder: RunFolder, batches: Batches, test: Part | None) -> dict[str, Any]:
    summary, written = dict(recorder.record.summary or {}), folder.summary()
    if all(written.get(key) == summary[key] for key in ("run", "steps")) and written.get("test"):
        summary["test"] = written["test"]
    if test is not None and (summary["test"] or {}).get("fingerprint") != test.provenance.tokens:
        summary["test"] = _score_best(recorder, folder, batches, test)
    recorder.checkpoints.write_summary(summary)
    return summary


def _score_best(recorder: Recorder, folder: RunFolder, batches: Batches, test: Part) -> dict[str, Any] | None:
    best = recorder.record.best
    if best and best.step != recorder.record.progress.step:
        # The head that goes with the best weights is only in their state.
        state = folder.state(best.serial, recorder.emit) if best.serial in folder.serials() else None
        if state is None:
            recorder.emit(Caution("run.test is not scored, since the state of the best weights is not in this folder."))
            return None
        recorder.stepper.updater.from_arrays(state.arrays)
    score = recorder.score(batches.test(), should_stop=bool)
    figures = {"loss": score.mean, "accuracy": score.accuracy} if score else {}
    return {**figures, "words": test.tally.words, "fingerprint": test.provenance.tokens}

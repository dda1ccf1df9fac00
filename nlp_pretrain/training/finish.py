"""The end of a run: the test score and the summary."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..data.corpus import Part
from ..data.order import Batches, Share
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


def finish(
    recorder: Recorder, folder: RunFolder, batches: Batches, test: Part | None, is_timed: bool
) -> dict[str, Any]:
    summary, written = dict(recorder.record.summary or {}), folder.summary()
    if all(written.get(key) == summary[key] for key in ("run", "steps")) and written.get("test"):
        summary["test"] = written["test"]
    if test is not None and (summary["test"] or {}).get("fingerprint") != test.provenance.tokens:
        should_stop = recorder.budget.deadline(recorder.record.progress) if is_timed else lambda: False
        summary["test"] = _score_best(recorder, folder, batches, test, should_stop)
    return summary


def _score_best(
    recorder: Recorder, folder: RunFolder, batches: Batches, test: Part, should_stop: Callable[[], bool]
) -> dict[str, Any] | None:
    record, emit = recorder.record, recorder.emit
    if record.best and record.best.weights_digest != record.weights_digest:
        # The head that goes with the best weights is only in their state.
        folders = [folder, *(RunFolder.of(Path(path)) for path in [record.origin.resume_path] if path)]
        states = (state for each in folders for state in each.states_of(record.best.weights_digest, emit))
        if (state := next(states, None)) is None:
            emit(Caution("run.test is not scored, since the state of the best weights is gone."))
            return None
        recorder.stepper.updater.from_arrays(state.arrays)
    # The other workers don't have the best weights, so this one scores every batch.
    with recorder.crew.watched():
        score = recorder.score(batches.test(Share(beat=recorder.crew.beat)), should_stop)
    if score is None:
        emit(Caution("The time ran out before run.test was scored. To score it, run the same command again."))
        return None
    figures = {"loss": score.mean, "accuracy": score.accuracy}
    return {**figures, "words": test.n_words, "fingerprint": test.provenance.tokens}

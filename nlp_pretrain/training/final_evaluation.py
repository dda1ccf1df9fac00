"""Scoring `run.test`, once training is over."""

from collections.abc import Callable

from ..checkpoint.manager import CheckpointManager
from ..checkpoint.results import TestSummary
from ..events import RunWarning
from .trainer import Trainer


def score_test_corpus(
    trainer: Trainer, checkpoints: CheckpointManager, stored: TestSummary | None, should_stop: Callable[[], bool]
) -> TestSummary | None:
    """Collective: the best weights' score, unless the `stored` one is of the same corpus. It loads those weights."""
    task = trainer.task
    if task.test_digest is None or (stored and stored.get("fingerprint") == task.test_digest):
        return stored
    # The weights file is not enough, since the head that goes with it is only in its checkpoint.
    if not checkpoints.is_last_best():
        best = checkpoints.best_state_dict()
        if best is None:
            trainer.emit(RunWarning("run.test is not scored, since the state of the best weights is gone."))
            return None
        task.load_state_dict(best)
    with trainer.comm.monitored():
        stats = trainer.evaluate("test", should_stop)
    if stats is None:
        trainer.emit(
            RunWarning("The time ran out before run.test was scored. To score it, run the same command again.")
        )
        return None
    return {"loss": stats.mean, "accuracy": stats.accuracy, "words": task.sizes.test, "fingerprint": task.test_digest}

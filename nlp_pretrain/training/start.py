"""The point that a run starts from, and the words for why it can't."""

from dataclasses import dataclass, field, replace

from ..config.pipeline import Pipeline
from ..errors import InputError, bullets
from ..files import digest
from ..notices import Emit, Notice, ignore
from .folder import LAST, RunFolder, epoch_after
from .identity import Identity
from .optimizers import Arrays, Updater
from .state import Record, State
from .weights import load_weights


@dataclass(frozen=True)
class Start:
    record: Record
    # What to load, and what to call it in a message.
    weights: bytes | None = None
    source: str = ""
    arrays: Arrays | None = None
    with_optimizer: bool = True
    best_weights: bytes = b""
    snapshot: Arrays = field(default_factory=dict)
    # Whether `record` is that of the folder's own newest state.
    is_continuation: bool = False

    def load(self, pipeline: Pipeline, updater: Updater) -> None:
        if self.weights is not None:
            load_weights(pipeline, self.weights, self.source)
            updater.parameters.adopt()
        if self.arrays is not None:
            updater.from_arrays(self.arrays, self.with_optimizer)
        updater.advance_schedules(self.record.progress.step)


def continuation(folder: RunFolder, state: State, identity: Identity, emit: Emit) -> Start:
    progress = state.record.progress
    emit(Notice(f"Continuing the run in {folder.path} from epoch {progress.epoch}, after {progress.words:,} words"))
    return replace(exact_start(folder, state, replace(state.record, identity=identity)), is_continuation=True)


def exact_start(source: RunFolder, state: State, record: Record) -> Start:
    best_weights = find_best_weights(source, state)
    if best_weights is None and record.best:
        # The best weights are gone, so these stand in until some are validated.
        record.best = replace(record.best, valid_loss=None)
    is_current = record.progress.spikes.snapshot_step == record.progress.step
    snapshot = state.arrays if is_current else state.snapshot
    name, best_weights = str(source.state_folder), best_weights or state.weights
    return Start(record, state.weights, name, state.arrays, best_weights=best_weights, snapshot=snapshot)


def find_best_weights(source: RunFolder, state: State) -> bytes | None:
    best = state.record.best
    if best is None or best.weights_digest == state.record.weights_digest:
        return state.weights
    for name in source.copies_of(best.weights_digest, len(state.weights)):
        return (source.path / name).read_bytes()
    kept = source.state(best.serial, ignore)
    return kept.weights if kept and digest(kept.weights) == best.weights_digest else None


def another_run(folder: RunFolder, changes: list[str] | None) -> InputError:
    why = f"What differs:{bullets(changes)}" if changes else "It has no saved state that can be continued."
    example = max(folder.weights_files(), key=lambda name: epoch_after(name) or 0, default=LAST)
    return InputError(
        f"{folder.path} holds the weights of another run. {why}\n"
        f"Go on from them with --resume-path {folder.path / example}, "
        "start afresh with --overwrite, or use another folder."
    )

"""Where a run starts, given what its folder holds and the options."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import InputError
from ..files import digest
from ..notices import Caution, Emit, Notice, ignore
from .budget import Budget
from .folder import LAST, LOG, SUMMARY, RunFolder, epoch_after
from .identity import Identity, differences, model_differences
from .optimizers import Arrays
from .state import Origin, Progress, Record, State

_DIFFERENCES_SHOWN = 6


@dataclass(frozen=True)
class Start:
    record: Record
    # What to load, and what to call it in a message.
    weights: bytes | None = None
    source: str = ""
    arrays: Arrays | None = None
    with_optimizer: bool = True
    best_weights: bytes = b""
    # Whether `record` is that of the folder's own newest state.
    is_continuation: bool = False


def choose_start(folder: RunFolder, identity: Identity, origin: Origin, budget: Budget, emit: Emit) -> Start:
    """Reads the folder, and changes nothing."""
    own = folder.newest_state(emit)
    changes = differences(own.record.identity, identity) if own else None
    if unrelated := folder.unrelated_files():
        emit(Caution(f"{folder.path} holds other files ({_some(unrelated)}). They are left as they are."))
    if own and not changes and (origin == Origin() or _is_requeued(folder, own.record, origin, budget)):
        return _continue(folder, own, identity, emit)
    if origin.resume_path is not None:
        start = _Resumption(folder, own, identity, origin, emit).start()
        if not start.is_continuation and (reason := budget.spent(start.record.progress)):
            raise InputError(
                f"Nothing is left to do: {start.source} goes on at epoch {start.record.progress.epoch}, "
                f"and {reason} is already reached.\nRaise it with --{budget.setting(reason)}."
            )
        return start
    if folder.holds_run() and not origin.overwrite:
        raise _another_run(folder, changes)
    return Start(Record(identity, origin, obsolete=folder.weights_files()))


def _is_requeued(folder: RunFolder, record: Record, origin: Origin, budget: Budget) -> bool:
    """Whether this very command began the folder's run, and has not seen it finish."""
    if record.origin != origin:
        return False
    if not record.has_stopped:
        # With a budget below what the run has already used, it is another command.
        return not budget.is_overshot(record.progress)
    with suppress(OSError, ValueError):
        return json.loads((folder.path / SUMMARY).read_bytes()) != record.summary
    return True


def _continue(folder: RunFolder, state: State, identity: Identity, emit: Emit) -> Start:
    progress = state.record.progress
    emit(Notice(f"Continuing the run in {folder.path} from epoch {progress.epoch}, after {progress.words:,} words"))
    return replace(_exactly(folder, state, replace(state.record, identity=identity)), is_continuation=True)


def _exactly(source: RunFolder, state: State, record: Record) -> Start:
    best_weights = _best_weights(source, state)
    if best_weights is None and record.best:
        # The best weights are gone, so these stand in until some are validated.
        record.best = replace(record.best, valid_loss=None)
    return Start(record, state.weights, str(source.state_folder), state.arrays, True, best_weights or state.weights)


def _best_weights(source: RunFolder, state: State) -> bytes | None:
    best = state.record.best
    if best is None or best.weights_digest == state.record.weights_digest:
        return state.weights
    for name in source.copies_of(best.weights_digest, len(state.weights)):
        return (source.path / name).read_bytes()
    kept = source.state(best.serial, ignore)
    return kept.weights if kept and digest(kept.weights) == best.weights_digest else None


class _Resumption:
    """`--resume-path`: exactly where the file's state is kept and nothing has changed, else from its weights."""

    def __init__(self, folder: RunFolder, own: State | None, identity: Identity, origin: Origin, emit: Emit) -> None:
        self._folder, self._own, self._identity, self._origin, self._emit = (
            folder,
            own,
            identity,
            origin,
            emit,
        )
        self._path = path = Path(origin.resume_path or "")
        self._source = RunFolder(path if path.is_dir() else path.parent)
        self._is_here = self._source.path == folder.path.resolve()
        self._changes_here = differences(own.record.identity, identity) if own else None

    def start(self) -> Start:
        weights, state = self._find()
        epoch = self._epoch(weights, state)
        changes = differences(state.record.identity, self._identity) if state else []
        if state and not changes and epoch == state.record.progress.epoch:
            if self._own and self._is_here and state.record.saves == self._own.record.saves:
                return _continue(self._folder, state, self._identity, self._emit)
            start = self._rewind(state)
        else:
            start = self._from_weights(weights, state, epoch, changes)
        self._check_folder(weights, epoch, start.record)
        return start

    def _find(self) -> tuple[bytes, State | None]:
        if self._path.is_dir():
            if state := self._own if self._is_here else self._source.newest_state(self._emit):
                return state.weights, state
            files = self._source.weights_files()
            if not files:
                raise InputError(f"--resume-path: {self._path} holds no saved run and no weights.")
            self._path /= max(files, key=lambda name: (epoch_after(name) or -1, name == LAST))
        try:
            weights = self._path.read_bytes()
        except OSError as error:
            raise InputError(f"--resume-path: can't read {self._path}: {error.strerror}.") from None
        wanted = digest(weights)
        for folder in (self._source, self._folder):
            matches = [record for record in folder.records() if record.weights_digest == wanted]
            # A mid-epoch file may equal the epoch's own.
            for record in sorted(matches, key=lambda record: self._path.name not in record.files):
                if state := folder.state(record.saves[-1], self._emit):
                    self._source, self._is_here = folder, self._is_here or folder is self._folder
                    return weights, state
        return weights, None

    def _epoch(self, weights: bytes, state: State | None) -> int:
        if self._origin.epoch_resume is not None:
            return self._origin.epoch_resume
        if state:
            return state.record.progress.epoch
        for names in ([self._path.name], self._source.copies_of(digest(weights), len(weights))):
            for name in names:
                if (epoch := epoch_after(name)) is not None:
                    return epoch
        raise InputError(
            f"Neither the name of {self._path} nor a saved state tells its epoch.\n"
            "Give the epoch to count from with --epoch-resume (0 or more)."
        )

    def _rewind(self, state: State) -> Start:
        progress = state.record.progress
        self._emit(Notice(f"Resuming exactly from {self._path}, at epoch {progress.epoch}"))
        record = replace(state.record, identity=self._identity, origin=self._origin, summary=None, obsolete=[])
        start = _exactly(self._source, state, record)
        if not self._is_here:
            record.log, record.saves = [], []
            record.best = record.best and replace(record.best, serial=0)
        return start

    def _from_weights(self, weights: bytes, state: State | None, epoch: int, changes: list[str]) -> Start:
        record = Record(self._identity, self._origin, Progress(epoch=epoch))
        if self._is_here and not self._origin.overwrite:
            self._carry_log(record)
        start = Start(record, weights, str(self._path))
        if state is None:
            why = "Its saved state is not there, so the head and the optimizer start anew."
        else:
            why = f"Since it was saved, these changed:{_bullets(changes)}" if changes else "Its own epoch is another."
            if not model_differences(state.record.identity, self._identity):
                same_optimizer = state.record.identity.optimizer == self._identity.optimizer
                start = replace(start, arrays=state.arrays, with_optimizer=same_optimizer)
        self._emit(Caution(f"Resuming from the weights in {self._path} at epoch {epoch}, but not exactly. {why}"))
        return start

    def _carry_log(self, record: Record) -> None:
        """Keep the log of the earlier epochs and, where this is the same run, its counts."""
        path, progress = self._folder.path / LOG, record.progress
        for line in path.read_text("utf-8", "replace").splitlines() if path.is_file() else []:
            with suppress(ValueError, KeyError, TypeError):
                entry = json.loads(line)
                if entry["epoch"] < progress.epoch:
                    record.log.append(line)
                    if self._changes_here == []:
                        progress.words, progress.total_loss = entry["nr_word"], entry["loss"]
                        progress.step, progress.seconds = entry["step"], entry["seconds"]

    def _check_folder(self, weights: bytes, epoch: int, record: Record) -> None:
        folder = self._folder
        files = folder.weights_files()
        if self._origin.overwrite:
            record.obsolete = [name for name in files if not (self._is_here and name == self._path.name)]
            return
        belongs = self._is_here or self._changes_here == [] or any(folder.copies_of(digest(weights), len(weights)))
        if folder.holds_run() and not belongs:
            raise _another_run(folder, self._changes_here)
        if later := sorted((name for name in files if (epoch_after(name) or 0) > epoch), key=epoch_after):  # type: ignore[arg-type]
            self._emit(Caution(f"Later epochs in {folder.path} will be replaced as the run goes on: {_some(later)}."))


def _another_run(folder: RunFolder, changes: list[str] | None) -> InputError:
    why = f"What differs:{_bullets(changes)}" if changes else "It has no saved state that can be continued."
    example = max(folder.weights_files(), key=lambda name: epoch_after(name) or 0, default=LAST)
    return InputError(
        f"{folder.path} holds the weights of another run. {why}\n"
        f"Go on from them with --resume-path {folder.path / example}, "
        "start afresh with --overwrite, or use another folder."
    )


def _bullets(lines: list[str]) -> str:
    more = [f"and {len(lines) - _DIFFERENCES_SHOWN} more"] * (len(lines) > _DIFFERENCES_SHOWN)
    return "".join(f"\n- {line}" for line in lines[:_DIFFERENCES_SHOWN] + more)


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")

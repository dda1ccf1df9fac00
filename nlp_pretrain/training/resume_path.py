"""`--resume-path`: exact where the file's state is kept and nothing has changed, else from its weights."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..errors import InputError, bullets, some_names
from ..files import digest
from ..notices import Caution, Emit, Notice
from .differences import differences, model_differences, validates_alike
from .folder import LAST, LOG, RunFolder, epoch_after
from .identity import Identity
from .start import Start, another_run, continuation, exact_start, find_best_weights
from .state import Origin, Progress, Record, State


class Resumption:
    def __init__(self, folder: RunFolder, own: State | None, identity: Identity, origin: Origin, emit: Emit) -> None:
        self._folder, self._own, self._emit = folder, own, emit
        self._identity, self._origin = identity, origin
        self._path = path = Path(origin.resume_path or "")
        self._source = RunFolder.of(path)
        self._is_here = self._source.path == folder.path.resolve()
        self._changes_here = differences(own.record.identity, identity) if own else None

    def start(self) -> Start:
        weights, state = self._find()
        epoch = self._epoch(weights, state)
        changes = differences(state.record.identity, self._identity) if state else []
        if state and not changes and epoch == state.record.progress.epoch:
            if self._own and self._is_here and state.record.saves == self._own.record.saves:
                # From now on it is this command's run, so that the command continues it rather than going back.
                state.record.origin = self._origin
                return continuation(self._folder, state, self._identity, self._emit)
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
        for folder in (self._source, self._folder):
            for state in folder.states_of(digest(weights), self._emit, self._path.name):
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
        start = exact_start(self._source, state, record)
        if not self._is_here:
            record.log, record.saves = [], []
            record.best = record.best and replace(record.best, serial=0)
        return start

    def _from_weights(self, weights: bytes, state: State | None, epoch: int, changes: list[str]) -> Start:
        record = Record(self._identity, self._origin, Progress(epoch=epoch))
        best_weights = b""
        if self._is_here and not self._origin.overwrite:
            best_weights = self._carry_best(record, epoch)
            record.first_epoch = epoch
            self._carry_log(record)
        start = Start(record, weights, str(self._path), best_weights=best_weights)
        if state is None:
            why = "Its saved state is not there, so the head and the optimizer start anew."
        else:
            why = f"Since it was saved, these changed:{bullets(changes)}" if changes else "Its own epoch is another."
            if not model_differences(state.record.identity, self._identity):
                same_optimizer = state.record.identity.optimizer == self._identity.optimizer
                start = replace(start, arrays=state.arrays, with_optimizer=same_optimizer)
        self._emit(Caution(f"Resuming from the weights in {self._path} at epoch {epoch}, but not exactly. {why}"))
        return start

    def _carry_best(self, record: Record, epoch: int) -> bytes:
        """The folder's best weights stay so until they are beaten, if they come before this epoch."""
        own = self._own
        if (
            own
            and (best := own.record.best)
            and best.epoch < epoch
            and validates_alike(own.record.identity, self._identity)
        ):
            weights = find_best_weights(self._folder, own)
            record.best = best if weights else None
            return weights or b""
        return b""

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
                        progress.validated_words = progress.words

    def _check_folder(self, weights: bytes, epoch: int, record: Record) -> None:
        folder = self._folder
        files = folder.weights_files()
        if self._origin.overwrite:
            record.obsolete = [name for name in files if not (self._is_here and name == self._path.name)]
            return
        belongs = self._is_here or self._changes_here == [] or any(folder.copies_of(digest(weights), len(weights)))
        if folder.holds_run() and not belongs:
            raise another_run(folder, self._changes_here)
        later = sorted((after, name) for name in files if (after := epoch_after(name) or 0) > epoch)
        if later:
            names = some_names([name for _, name in later])
            self._emit(Caution(f"Later epochs in {folder.path} will be replaced as the run goes on: {names}."))

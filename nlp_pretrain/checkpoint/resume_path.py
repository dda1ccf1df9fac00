"""`--resume-path`: exact where the file's checkpoint is kept and nothing has changed, else from its weights."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..errors import InputError, bullets, some_names
from ..events import Emit, Notice, RunWarning
from ..utils.files import digest
from .archive import Checkpoint
from .folder import LAST, LOG, RunFolder, epoch_after
from .identity import are_losses_comparable, differences, model_differences, optimizer_differences
from .schema import Metadata, Progress, RunIdentity, StartOptions
from .start import StartPoint, another_run_error, continue_from, exact_start, find_best_weights


class ResumePath:
    """`folder` is the output folder, and `newest` its newest checkpoint. Nothing is written."""

    def __init__(
        self, folder: RunFolder, newest: Checkpoint | None, identity: RunIdentity, options: StartOptions, emit: Emit
    ) -> None:
        self._folder = folder
        self._newest = newest
        self._identity = identity
        self._options = options
        self._emit = emit
        self._path = Path(options.resume_path or "")
        self._source = RunFolder.of(self._path)
        self._is_from_output_folder = self._source.path == folder.path.resolve()
        # None where the output folder has no checkpoint, and empty where it holds this same run.
        self._changes_from_newest = differences(newest.metadata.identity, identity) if newest else None

    def start_point(self) -> StartPoint:
        weights, checkpoint = self._find_weights()
        epoch = self._find_epoch(weights, checkpoint)
        changes = differences(checkpoint.metadata.identity, self._identity) if checkpoint else []
        if checkpoint is None or changes or epoch != checkpoint.metadata.progress.epoch:
            start = self._inexact_start(weights, checkpoint, epoch, changes)
        elif self._is_newest(checkpoint):
            # With these options stored, the same command later continues the run instead of coming back here.
            checkpoint.metadata.start_options = self._options
            return continue_from(self._folder, checkpoint, self._identity, self._emit)
        else:
            start = self._rewind(checkpoint)
        self._check_output_folder(weights, epoch, start.metadata)
        return start

    def _is_newest(self, checkpoint: Checkpoint) -> bool:
        if self._newest is None or not self._is_from_output_folder:
            return False
        return checkpoint.metadata.checkpoint_numbers == self._newest.metadata.checkpoint_numbers

    def _find_weights(self) -> tuple[bytes, Checkpoint | None]:
        """The weights that the path names, and their checkpoint if it is beside them or in the output folder."""
        if self._path.is_dir():
            checkpoint = self._newest if self._is_from_output_folder else self._source.newest_checkpoint(self._emit)
            if checkpoint:
                return checkpoint.weights, checkpoint
            files = self._source.weights_files()
            if not files:
                raise InputError(f"--resume-path: {self._path} holds no saved run and no weights.")
            self._path /= max(files, key=lambda name: (epoch_after(name) or -1, name == LAST))
        try:
            weights = self._path.read_bytes()
        except OSError as error:
            raise InputError(f"--resume-path: can't read {self._path}: {error.strerror}.") from None
        for folder in (self._source, self._folder):
            if checkpoint := folder.checkpoint_with(digest(weights), self._emit, self._path.name):
                self._source = folder
                self._is_from_output_folder |= folder is self._folder
                return weights, checkpoint
        return weights, None

    def _find_epoch(self, weights: bytes, checkpoint: Checkpoint | None) -> int:
        if self._options.epoch_resume is not None:
            return self._options.epoch_resume
        if checkpoint:
            return checkpoint.metadata.progress.epoch
        for names in ([self._path.name], self._source.files_with(digest(weights), len(weights))):
            for name in names:
                if (epoch := epoch_after(name)) is not None:
                    return epoch
        raise InputError(
            f"Neither the name of {self._path} nor a saved state tells its epoch.\n"
            "Give the epoch to count from with --epoch-resume (0 or more)."
        )

    def _rewind(self, checkpoint: Checkpoint) -> StartPoint:
        self._emit(Notice(f"Resuming exactly from {self._path}, at epoch {checkpoint.metadata.progress.epoch}"))
        metadata = replace(
            checkpoint.metadata, identity=self._identity, start_options=self._options, summary=None, obsolete_files=[]
        )
        start = exact_start(self._source, checkpoint, metadata)
        if not self._is_from_output_folder:
            # These refer to the other folder's files.
            metadata.log = []
            metadata.checkpoint_numbers = []
            metadata.best = metadata.best and replace(metadata.best, checkpoint_number=0)
        return start

    def _inexact_start(
        self, weights: bytes, checkpoint: Checkpoint | None, epoch: int, changes: list[str]
    ) -> StartPoint:
        metadata = Metadata(identity=self._identity, start_options=self._options, progress=Progress(epoch=epoch))
        best_weights = b""
        if self._is_from_output_folder and not self._options.overwrite:
            metadata.first_epoch = epoch
            best_weights = self._keep_earlier_best(metadata)
            self._keep_earlier_log(metadata)
        start = StartPoint(metadata=metadata, weights=weights, source=str(self._path), best_weights=best_weights)
        if checkpoint is None:
            why = "Its saved state is not there, so the head and the optimizer start anew."
        else:
            why = f"Since it was saved, these changed:{bullets(changes)}" if changes else "Its own epoch is another."
            saved = checkpoint.metadata.identity
            if not model_differences(saved, self._identity):
                with_optimizer = not optimizer_differences(saved, self._identity)
                start = replace(start, state_dict=checkpoint.state_dict, with_optimizer=with_optimizer)
        self._emit(RunWarning(f"Resuming from the weights in {self._path} at epoch {epoch}, but not exactly. {why}"))
        return start

    def _keep_earlier_best(self, metadata: Metadata) -> bytes:
        """The output folder's best weights stay the best until they are beaten, if they are from an earlier epoch."""
        newest = self._newest
        if newest is None or (best := newest.metadata.best) is None or best.epoch >= metadata.first_epoch:
            return b""
        if not are_losses_comparable(newest.metadata.identity, self._identity):
            return b""
        weights = find_best_weights(self._folder, newest)
        metadata.best = best if weights else None
        return weights or b""

    def _keep_earlier_log(self, metadata: Metadata) -> None:
        """Keep the log's lines for the earlier epochs and, where this is the same run, go on from their counts."""
        path = self._folder.path / LOG
        progress = metadata.progress
        for line in path.read_text("utf-8", "replace").splitlines() if path.is_file() else []:
            with suppress(ValueError, KeyError, TypeError):
                entry = json.loads(line)
                if entry["epoch"] >= metadata.first_epoch:
                    continue
                metadata.log.append(line)
                if self._changes_from_newest == []:
                    progress.words = entry["nr_word"]
                    progress.total_loss = entry["loss"]
                    progress.step = entry["step"]
                    progress.seconds = entry["seconds"]
                    progress.words_at_validation = progress.words

    def _check_output_folder(self, weights: bytes, epoch: int, metadata: Metadata) -> None:
        """Refuse to replace an unrelated run without `--overwrite`, and warn of later epochs that will be replaced."""
        folder = self._folder
        files = folder.weights_files()
        if self._options.overwrite:
            source_file = self._path.name if self._is_from_output_folder else None
            metadata.obsolete_files = [name for name in files if name != source_file]
            return
        is_related = (
            self._is_from_output_folder
            or self._changes_from_newest == []
            or any(folder.files_with(digest(weights), len(weights)))
        )
        if folder.holds_run() and not is_related:
            raise another_run_error(folder, self._changes_from_newest)
        later = sorted((after, name) for name in files if (after := epoch_after(name) or 0) > epoch)
        if later:
            names = some_names([name for _, name in later])
            self._emit(RunWarning(f"Later epochs in {folder.path} will be replaced as the run goes on: {names}."))

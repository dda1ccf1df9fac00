"""Resuming and saving a run. A run calls `previous_run`, `find_start`, `open`, `save` many times, and `write_summary`.

A save is one atomic write, of the checkpoint. Every other file is derived from that checkpoint, and is derived again
when a run continues, so a crash at any point leaves nothing half done.

Every rank calls the same methods. Only rank 0 reads or writes the folder, and it broadcasts what the others need.
"""

import json
import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, cast

from thinc.api import Config

from ..config.load import Settings
from ..config.tree import config_text
from ..distributed.communicator import Communicator
from ..errors import InputError, some_names
from ..events import Emit, FolderOpened, RunWarning, ignore
from ..optim.base import StateDict
from ..utils.files import PARTIAL_SUFFIX, digest, write_file, writing
from ..utils.stats import LossStats
from .archive import Checkpoint, write_checkpoint
from .backups import back_up, prepare_to_write_config, with_checksum
from .disk_space import check_disk_space
from .exporter import Exporter, is_exported, remove_export, write_export
from .folder import BEST, LAST, LOG, METRICS, NUMBERED, PIPELINE, SUMMARY, TRANSFORMER, RunFolder
from .identity import differences
from .results import Summary, TaskSummary, log_entry, summarise
from .resume_path import ResumePath
from .retention import CHECKPOINTS_KEPT, SavePlan, SaveSizes, expired_files
from .schema import INTERRUPTED, BestWeights, CorpusIdentity, FlatConfig, Metadata, Progress, RunIdentity, StartOptions
from .start import StartPoint, another_run_error, continue_from


class Saveable(Protocol):
    """What a checkpoint is made from. A `Task` is one."""

    best_tolerance: float | None
    has_steady_loss: bool

    def export(self) -> bytes: ...

    def state_dict(self) -> StateDict: ...

    def state_dict_bytes(self) -> int: ...

    def summary(self, best_loss: float | None) -> TaskSummary: ...


@dataclass(frozen=True)
class PreviousRun:
    """The run that this one may continue. Where a budget cut its data short, this one must read just as much."""

    corpora: Mapping[str, CorpusIdentity] = field(default_factory=dict)
    # Whether a run of this identity continues it. If `find_start` would refuse that run, this raises the same error,
    # so a task calls it before slow work.
    can_continue: Callable[[RunIdentity], bool] = lambda identity: False
    stages: FlatConfig = field(default_factory=dict)
    has_vectors: bool = False


class CheckpointManager:
    """Leaving its context releases the folder's lock."""

    # From `find_start` on.
    metadata: Metadata

    def __init__(
        self, path: Path, options: StartOptions, settings: Settings, comm: Communicator, emit: Emit, *, skip_last: bool
    ) -> None:
        self.path = path
        self._folder = RunFolder(path)
        self._options = options
        self._settings = settings
        self._comm = comm
        self._emit = emit
        self._skip_last = skip_last
        self._lock = ExitStack()
        self._is_locked = False
        self._should_emit_opened = True
        self._best_weights = b""
        self._configs: dict[str, bytes] = {}
        self._exporter: Exporter | None = None

    def __enter__(self) -> "CheckpointManager":
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.close()

    def previous_run(self) -> PreviousRun:
        """Refuse a folder that can't be used, before any time is spent. Only rank 0 learns what it holds."""
        if not self._comm.is_main:
            return PreviousRun()
        self._folder.check_usable()
        newest = next(self._folder.all_metadata(), None)
        if newest is None or (self._options.overwrite and not self._is_requeued(newest)):
            return PreviousRun(can_continue=self._can_continue)
        identity = newest.identity
        return PreviousRun(identity.corpora, self._can_continue, identity.stages, bool(identity.vectors_digest))

    def find_start(self, identity: RunIdentity) -> StartPoint:
        """Lock the folder if it exists, and choose where the run starts. Nothing is written."""
        start = self._comm.run_on_main(lambda: self._choose_start(identity))
        self.metadata = start.metadata
        self._best_weights = start.best_weights
        return start

    def attach_exporter(self, exporter: Exporter | None, start: StartPoint) -> None:
        """Give the exporter the best state so far. From then on it gets each new one, and its folder is kept up."""
        self._exporter = exporter
        if not (exporter and self._comm.is_main and (best := self.metadata.best)):
            return
        is_start_best = best.step == start.metadata.progress.step and start.state_dict is not None
        if state_dict := start.state_dict if is_start_best else self._read_best_state_dict():
            exporter.set_best(state_dict, best.words)
        else:
            self.metadata.best = None

    def mark_finished(self, task: Saveable, progress: Progress, stop_reason: str) -> None:
        """For a run that meets a stopping rule where it starts. Its reports and `run.log` are left as they are."""
        self._should_emit_opened = False
        if not self.metadata.is_final:
            self.metadata.progress = progress
            self.metadata.summary = dict(summarise(self.metadata, stop_reason, task.summary))

    def open(self, start: StartPoint, configs: Mapping[str, Config]) -> None:
        """Begin to write, once nothing can be refused any more. `configs` are files to keep in the folder, by name."""
        if not self._comm.is_main:
            return
        folder = self._folder
        if not self._is_locked:
            self._lock.enter_context(folder.locked())
            if folder.holds_run():
                raise InputError(f"Another run has just begun in {folder.path}. Use another folder.")
        for name, config in configs.items():
            content = with_checksum(config_text(config).encode())
            if prepare_to_write_config(folder.path / name, content, self._emit):
                self._configs[name] = content
        if self._skip_last and LAST in folder.names() and LAST not in self.metadata.obsolete_files:
            self._emit(RunWarning(f"{folder.path / LAST} is from earlier, and --skip-last leaves it as it is."))
        if start.is_continuation and start.weights is not None:
            # The process that saved this checkpoint may have died before it wrote the other files.
            self._write_derived_files(start.weights)
        elif folder.holds_run():
            # That run's files stay as they are until this one's first save.
            self._back_up_best()
        else:
            self._back_up_users_logs()
            self._write_configs()
            self._emit_opened()

    def check_disk_space(self, task: Saveable, plan: SavePlan, *, is_quiet: bool = False) -> None:
        """Refuse a run that won't fit. One that only may not gets a warning, unless `is_quiet`."""
        if not self._comm.is_main:
            return
        weights, state_dict = len(task.export()), task.state_dict_bytes()
        sizes = SaveSizes(
            weights=weights,
            state_dict=state_dict,
            snapshot=state_dict if self._settings.run.spike_factor and task.has_steady_loss else 0,
            # It holds the weights at least.
            export=weights if self._exporter else 0,
        )
        check_disk_space(self._folder, self.metadata, self._settings, plan, sizes, ignore if is_quiet else self._emit)

    def add_log_entry(self, progress: Progress, file: str | None, valid: LossStats) -> None:
        """It reaches `log.jsonl` with the next `save` or `save_weights`."""
        self.metadata.log.append(json.dumps(log_entry(progress, file, valid)))

    def save(
        self,
        task: Saveable,
        progress: Progress,
        snapshot: StateDict,
        *,
        file: str | None = None,
        valid_loss: float | None = None,
        stop_reason: str | None = None,
    ) -> None:
        """Write a checkpoint, and from it the other files. `file` names a numbered weights file to add to those."""
        if not self._comm.is_main:
            return
        metadata = self.metadata
        weights = task.export()
        number = max(self._folder.checkpoint_numbers(), default=0) + 1
        metadata.progress = progress
        metadata.weights_digest = digest(weights)
        metadata.checkpoint_numbers = [*metadata.checkpoint_numbers, number][-CHECKPOINTS_KEPT:]
        state_dict = task.state_dict()
        if self._update_best(weights, valid_loss, number, task.best_tolerance) and self._exporter:
            self._exporter.set_best(state_dict, progress.words)
        metadata.summary = dict(summarise(metadata, stop_reason, task.summary)) if stop_reason else None
        expired = expired_files(metadata, self._settings.run)
        metadata.new_files = [file] if file and file not in expired else []
        metadata.obsolete_files = sorted({*metadata.obsolete_files, *expired})

        with writing(self._folder.state_folder):
            self._folder.state_folder.mkdir(exist_ok=True)
        checkpoint = Checkpoint(metadata, weights, state_dict, {} if progress.is_snapshot_current else snapshot)
        write_checkpoint(self._folder.checkpoint_path(number), checkpoint)
        self._write_derived_files(weights)
        if stop_reason == INTERRUPTED:
            self.write_summary(cast(Summary, metadata.summary))

    def save_weights(self, task: Saveable, file: str) -> None:
        """Write a mid-epoch weights file and the newest log entry, but no checkpoint. A `save` must come first."""
        if not self._comm.is_main:
            return
        folder = self._folder.path
        is_new = not (folder / file).exists()
        write_file(folder / file, task.export())
        with writing(folder / LOG), (folder / LOG).open("ab") as log:
            log.write(f"{self.metadata.log[-1]}\n".encode())
        for name in expired_files(self.metadata, self._settings.run) if is_new else []:
            with writing(folder / name):
                (folder / name).unlink(missing_ok=True)

    def write_export(self) -> None:
        """For a result that has changed since the last save."""
        if self._comm.is_main:
            self._write_export()

    def final_summary(self) -> Summary:
        """The last checkpoint's summary, with the test score of an earlier command that ended at the same step."""
        return self._comm.run_on_main(self._read_final_summary)

    def is_last_best(self) -> bool:
        """Whether the last weights saved are the best."""
        best = self.metadata.best
        return self._comm.broadcast_object(best is None or best.weights_digest == self.metadata.weights_digest)

    def best_state_dict(self) -> StateDict | None:
        """None if the best weights' checkpoint is gone."""
        return self._comm.run_on_main(self._read_best_state_dict)

    def write_summary(self, summary: Summary) -> None:
        """Call it last: a final checkpoint with no summary is that of a command that did not finish."""
        if self._comm.is_main:
            write_file(self._folder.path / SUMMARY, f"{json.dumps(summary, indent=2)}\n".encode())

    def _choose_start(self, identity: RunIdentity) -> StartPoint:
        folder = self._folder
        options = self._options
        if folder.path.exists():
            self._lock.enter_context(folder.locked())
            self._is_locked = True
        newest = folder.newest_checkpoint(self._emit)
        changes = differences(newest.metadata.identity, identity) if newest else None
        if unrelated := folder.unrelated_files():
            self._emit(
                RunWarning(f"{folder.path} holds other files ({some_names(unrelated)}). They are left as they are.")
            )
        asks_for_another_start = options.overwrite or options.resume_path
        if newest and not changes and (not asks_for_another_start or self._is_requeued(newest.metadata)):
            return continue_from(folder, newest, identity, self._emit)
        if options.resume_path is not None:
            return ResumePath(folder, newest, identity, options, self._emit).start_point()
        if folder.holds_run() and not options.overwrite:
            raise another_run_error(folder, changes)
        return StartPoint(
            metadata=Metadata(identity=identity, start_options=options, obsolete_files=folder.weights_files())
        )

    def _can_continue(self, identity: RunIdentity) -> bool:
        newest = next(self._folder.all_metadata(), None)
        changes = differences(newest.identity, identity) if newest else None
        if changes != [] and self._folder.holds_run() and not (self._options.overwrite or self._options.resume_path):
            raise another_run_error(self._folder, changes)
        return changes == []

    def _is_requeued(self, metadata: Metadata) -> bool:
        """Whether this very command began the folder's run, and did not see it finish."""
        is_finished = metadata.is_final and self._folder.has_summary(metadata.summary)
        return metadata.start_options == self._options and not is_finished

    def _update_best(self, weights: bytes, valid_loss: float | None, number: int, tolerance: float | None) -> bool:
        """Whether these weights are the best. Until some have been validated, the newest are."""
        best = self.metadata.best
        if best and best.valid_loss is not None:
            excess = math.inf if valid_loss is None else valid_loss - best.valid_loss
            if excess >= 0 if tolerance is None else excess > tolerance:
                return False
        progress = self.metadata.progress
        self._best_weights = weights
        self.metadata.best = BestWeights(
            # At an epoch's start, the weights are the result of the epoch before.
            epoch=progress.epoch if progress.batch else progress.epoch - 1,
            step=progress.step,
            words=progress.words,
            valid_loss=valid_loss,
            weights_digest=self.metadata.weights_digest,
            checkpoint_number=number,
        )
        return True

    def _write_derived_files(self, weights: bytes) -> None:
        """Make the folder agree with the newest checkpoint, whose weights these are."""
        metadata = self.metadata
        files = dict.fromkeys(metadata.new_files, weights)
        if not self._skip_last:
            files[LAST] = weights
        files[BEST] = self._best_weights
        files[LOG] = "".join(f"{line}\n" for line in metadata.log).encode()
        for name, content in files.items():
            write_file(self._folder.path / name, content)
        self._write_export()
        self._write_configs()
        self._remove_stale_files(sorted(set(metadata.obsolete_files) - set(files)))
        metadata.obsolete_files = []
        self._emit_opened()

    def _write_export(self) -> None:
        for name in (PIPELINE, TRANSFORMER):
            path = self._folder.path / name
            if self._exporter and self._exporter.folder_name == name:
                write_export(self._exporter, path, self._emit)
            elif BEST in self.metadata.obsolete_files and is_exported(path):
                # It is the result of the run that this one replaces.
                remove_export(path)

    def _remove_stale_files(self, obsolete: list[str]) -> None:
        folder = self._folder
        metadata = self.metadata
        kept = {*metadata.checkpoint_numbers, metadata.best.checkpoint_number if metadata.best else None}
        stale = [folder.path / name for name in obsolete]
        if not folder.has_summary(metadata.summary):
            stale.append(folder.path / SUMMARY)
        stale += [folder.checkpoint_path(number) for number in folder.checkpoint_numbers() if number not in kept]
        stale += [*folder.path.glob(f".model*{PARTIAL_SUFFIX}"), *folder.state_folder.glob(f".*{PARTIAL_SUFFIX}")]
        for path in stale:
            with writing(path):
                path.unlink(missing_ok=True)

    def _write_configs(self) -> None:
        for name, content in self._configs.items():
            write_file(self._folder.path / name, content)

    def _back_up_best(self) -> None:
        """A run that goes on from earlier weights must not replace the only copy of the folder's best."""
        path = self._folder.path / BEST
        if self._options.overwrite or not path.is_file() or (content := path.read_bytes()) == self._best_weights:
            return
        if copy := next(filter(NUMBERED.fullmatch, self._folder.files_with(digest(content), len(content))), None):
            self._emit(RunWarning(f"{path}, which is now the same as {copy}, will be chosen anew."))
        else:
            back_up(path, self._emit)

    def _back_up_users_logs(self) -> None:
        # A run that died before its first save leaves its metrics, which need no backup.
        our_start = b'{"event": "progress"'
        for name in (LOG, SUMMARY, METRICS):
            path = self._folder.path / name
            if path.is_file() and (content := path.read_bytes()) and not content.startswith(our_start):
                back_up(path, self._emit)

    def _emit_opened(self) -> None:
        """Tell the reporters, once, that they may write to the folder."""
        if self._should_emit_opened:
            self._should_emit_opened = False
            metadata = self.metadata
            self._emit(
                FolderOpened(
                    run_id=metadata.run_id, n_reports=metadata.progress.n_reports, first_epoch=metadata.first_epoch
                )
            )

    def _read_final_summary(self) -> Summary:
        summary = dict(self.metadata.summary or {})
        written = self._folder.read_summary()
        if written.get("test") and all(written.get(key) == summary[key] for key in ("run", "steps")):
            summary["test"] = written["test"]
        return cast(Summary, summary)

    def _read_best_state_dict(self) -> StateDict | None:
        best = self.metadata.best
        # The weights file doesn't tell states apart where the tok2vec is frozen.
        if best and best.checkpoint_number in self._folder.checkpoint_numbers():
            own = self._folder.checkpoint(best.checkpoint_number, ignore)
            if own and own.metadata.weights_digest == best.weights_digest:
                return own.state_dict
        folders = [self._folder]
        if resume_path := self.metadata.start_options.resume_path:
            folders.append(RunFolder.of(Path(resume_path)))
        for folder in folders:
            if best and (checkpoint := folder.checkpoint_with(best.weights_digest, self._emit)):
                return checkpoint.state_dict
        return None

"""A run's output folder: what is in it, and its lock."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, Timeout

from ..config.handoff import MODEL_FOLDERS
from ..config.migration import migrate_summary
from ..errors import InputError
from ..events import Emit, RunWarning
from ..utils.files import digest
from ..utils.locks import acquire
from .archive import Checkpoint, DamagedCheckpoint, read_checkpoint, read_metadata
from .schema import Metadata

LAST = "model-last.bin"
BEST = "model-best.bin"
CONFIG = "config.cfg"
TRAIN_CONFIG = "train.cfg"
LOG = "log.jsonl"
SUMMARY = "summary.json"
METRICS = "metrics.jsonl"
EVALUATION = "evaluation.json"
ERRORS = "errors.json"
PIPELINE = "pipeline"
TEACHER = "teacher"
TRANSFORMER = "transformer"
# Of the folder that holds what a `Language` brought to the run.
SOURCE_PREFIX = "source-"
NUMBERED = re.compile(r"model([0-9]+)(\.temp)?\.bin")

_REPORTS = ("run.log", "tensorboard", "report.html", EVALUATION, ERRORS)
_OTHER_OUTPUTS = (CONFIG, TRAIN_CONFIG, LOG, SUMMARY, METRICS, *MODEL_FOLDERS, *_REPORTS)
_CHECKPOINT = re.compile(r"save-([0-9]+)\.zip")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.state_folder = path / "state"
        self._lock_path = path / ".lock"

    @classmethod
    def of(cls, path: Path) -> "RunFolder":
        """The folder that a path names, or that the file it names is in."""
        return cls(path if path.is_dir() else path.parent)

    def names(self) -> list[str]:
        return _names_in(self.path)

    def weights_files(self) -> list[str]:
        return [name for name in self.names() if name in (LAST, BEST) or NUMBERED.fullmatch(name)]

    def unrelated_files(self) -> list[str]:
        ours = {*self.weights_files(), *_OTHER_OUTPUTS, self.state_folder.name}
        ours |= {name for name in self.names() if re.fullmatch(f"{SOURCE_PREFIX}[0-9a-f]{{12}}", name)}
        return [
            name for name in self.names() if name not in ours and not name.startswith(".") and not name.endswith(".old")
        ]

    def holds_run(self) -> bool:
        return bool(self.checkpoint_numbers() or self.weights_files())

    def read_summary(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            if isinstance(summary := json.loads((self.path / SUMMARY).read_bytes()), dict):
                migrate_summary(summary)
                return summary
        return {}

    def has_summary(self, summary: Mapping[str, Any] | None) -> bool:
        """Whether `summary.json` is of the same run, stopped at the same step for the same reason."""
        if not summary:
            return False
        written = self.read_summary()
        return all(written.get(key) == summary[key] for key in ("run", "steps", "stop_reason"))

    def checkpoint_numbers(self) -> list[int]:
        """The checkpoints' numbers, newest first."""
        matches = map(_CHECKPOINT.fullmatch, _names_in(self.state_folder))
        return sorted((int(match[1]) for match in matches if match), reverse=True)

    def checkpoint_path(self, number: int) -> Path:
        return self.state_folder / f"save-{number:06}.zip"

    def all_metadata(self) -> Iterator[Metadata]:
        """Of each checkpoint that can be read, newest first."""
        for number in self.checkpoint_numbers():
            with suppress(DamagedCheckpoint):
                yield read_metadata(self.checkpoint_path(number))

    def checkpoint(self, number: int, emit: Emit) -> Checkpoint | None:
        path = self.checkpoint_path(number)
        try:
            return read_checkpoint(path)
        except DamagedCheckpoint as problem:
            emit(RunWarning(f"The saved state {path} is damaged ({problem}), and is not used."))
            return None

    def newest_checkpoint(self, emit: Emit) -> Checkpoint | None:
        return next(filter(None, (self.checkpoint(number, emit) for number in self.checkpoint_numbers())), None)

    def checkpoint_with(self, weights_digest: str, emit: Emit, file: str = "") -> Checkpoint | None:
        """One that has these weights. An epoch's last mid-epoch file may equal its final one, so `file` breaks ties."""
        matches = [metadata for metadata in self.all_metadata() if metadata.weights_digest == weights_digest]
        matches.sort(key=lambda metadata: file not in metadata.new_files)
        return next(
            filter(None, (self.checkpoint(metadata.checkpoint_numbers[-1], emit) for metadata in matches)), None
        )

    def files_with(self, weights_digest: str, size: int) -> Iterator[str]:
        """The weights files that have this content: `model-best.bin` first, and then the latest epochs."""
        for name in sorted(self.weights_files(), key=lambda name: (name == BEST, epoch_after(name) or 0), reverse=True):
            path = self.path / name
            if path.is_file() and path.stat().st_size == size and digest(path.read_bytes()) == weights_digest:
                yield name

    def nearest_existing(self) -> Path:
        """The folder, or else the closest of its parents that exists."""
        return next(path for path in (self.path, *self.path.absolute().parents) if path.exists())

    def check_usable(self) -> None:
        """Refuse a path that can't be a folder, or a folder that another run has locked. Nothing is created."""
        try:
            existing = self.nearest_existing()
        except OSError as error:
            raise InputError(f"Can't use the output folder {self.path}: {error.strerror}.") from None
        if not existing.is_dir():
            raise InputError(f"The output folder {self.path} can't be made: {existing} is a file.")
        if self._lock_path.exists():
            self._acquire().release()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's lock, creating the folder if it is missing."""
        lock = self._acquire()
        try:
            yield
        finally:
            with suppress(OSError):
                self._lock_path.unlink()
            lock.release()

    def _acquire(self) -> BaseFileLock:
        # The system drops the lock when its process dies, so a leftover file means nothing.
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            return acquire(self._lock_path, timeout=0)
        except Timeout:
            raise InputError(
                f"Another run is in progress in {self.path}. Wait for it, or use another folder."
            ) from None
        except OSError as error:
            raise InputError(f"Can't write to the output folder {self.path}: {error.strerror}.") from None


def epoch_file(epoch: int, *, is_complete: bool) -> str:
    return f"model{epoch}.bin" if is_complete else f"model{epoch}.temp.bin"


def epoch_after(name: str) -> int | None:
    """The epoch that follows a weights file, where its name tells. A mid-epoch file's epoch is run again."""
    match = NUMBERED.fullmatch(name)
    if match is None:
        return None
    return int(match[1]) if match[2] else int(match[1]) + 1


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(path.name for path in folder.iterdir()) if folder.is_dir() else []
    except OSError as error:
        raise InputError(f"Can't read the folder {folder}: {error.strerror}.") from None

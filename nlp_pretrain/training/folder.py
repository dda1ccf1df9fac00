"""A run's folder: what is in it, and who may write to it."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import InputError
from ..files import digest
from ..notices import Caution, Emit
from .state import DamagedState, Record, State, read_record, read_state

LAST, BEST = "model-last.bin", "model-best.bin"
CONFIG, TRAIN_CONFIG, LOG, SUMMARY = "config.cfg", "train.cfg", "log.jsonl", "summary.json"
TEXT_FILES = (CONFIG, TRAIN_CONFIG, LOG, SUMMARY)
METRICS, EVALUATION = "metrics.jsonl", "evaluation.json"
_REPORTS = ("run.log", METRICS, EVALUATION, "tensorboard", "report.html")
NUMBERED = re.compile(r"model([0-9]+)(\.temp)?\.bin")
_STATE = re.compile(r"save-([0-9]+)\.zip")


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
        ours = {*self.weights_files(), *TEXT_FILES, *_REPORTS, self.state_folder.name}
        return [
            name for name in self.names() if name not in ours and not name.startswith(".") and not name.endswith(".old")
        ]

    def holds_run(self) -> bool:
        return bool(self.serials() or self.weights_files())

    def summary(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            if isinstance(summary := json.loads((self.path / SUMMARY).read_bytes()), dict):
                return summary
        return {}

    def has_summary(self, summary: dict[str, Any]) -> bool:
        """Whether the summary here is of that same stop."""
        written = self.summary()
        return all(written.get(key) == summary[key] for key in ("run", "steps", "stop_reason"))

    def serials(self) -> list[int]:
        """The saved states' numbers, newest first."""
        matches = map(_STATE.fullmatch, _names_in(self.state_folder))
        return sorted((int(match[1]) for match in matches if match), reverse=True)

    def state_path(self, serial: int) -> Path:
        return self.state_folder / f"save-{serial:06}.zip"

    def records(self) -> Iterator[Record]:
        """Newest first, passing over those that can't be read."""
        for serial in self.serials():
            with suppress(DamagedState):
                yield read_record(self.state_path(serial))

    def state(self, serial: int, emit: Emit) -> State | None:
        try:
            return read_state(self.state_path(serial))
        except DamagedState as problem:
            emit(Caution(f"The saved state {self.state_path(serial)} is damaged ({problem}), and is not used."))
            return None

    def newest_state(self, emit: Emit) -> State | None:
        return next(filter(None, (self.state(serial, emit) for serial in self.serials())), None)

    def states_of(self, weights_digest: str, emit: Emit, name: str = "") -> Iterator[State]:
        """The states that have these weights. A mid-epoch file may equal the epoch's own, so its name decides."""
        matches = [record for record in self.records() if record.weights_digest == weights_digest]
        matches.sort(key=lambda record: name not in record.files)
        return filter(None, (self.state(record.saves[-1], emit) for record in matches))

    def copies_of(self, weights_digest: str, size: int) -> Iterator[str]:
        """The weights files here that have this content. The latest epochs are tried first."""
        for name in sorted(self.weights_files(), key=lambda name: (name == BEST, epoch_after(name) or 0), reverse=True):
            path = self.path / name
            if path.is_file() and path.stat().st_size == size and digest(path.read_bytes()) == weights_digest:
                yield name

    def check_usable(self) -> None:
        """Fail early, and touch nothing."""
        try:
            existing = next(path for path in (self.path, *self.path.absolute().parents) if path.exists())
        except OSError as error:
            raise InputError(f"Can't use the output folder {self.path}: {error.strerror}.") from None
        if not existing.is_dir():
            raise InputError(f"The output folder {self.path} can't be made: {existing} is a file.")
        if self._lock_path.exists():
            with self._lock():
                pass

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder, creating it if need be."""
        with self._lock():
            try:
                yield
            finally:
                with suppress(OSError):
                    self._lock_path.unlink()

    @contextmanager
    def created(self) -> Iterator[None]:
        """Hold a folder that was missing when the run looked."""
        with self.locked():
            if self.holds_run():
                raise InputError(f"Another run has just begun in {self.path}. Use another folder.")
            yield

    @contextmanager
    def _lock(self) -> Iterator[None]:
        # The system drops the lock when its process dies, so a leftover file means nothing.
        lock = FileLock(self._lock_path, timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another run is in progress in {self.path}. Wait for it, or use another folder."
            ) from None
        except OSError as error:
            raise InputError(f"Can't write to the output folder {self.path}: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()


def epoch_after(name: str) -> int | None:
    """The epoch that follows a weights file, where its name tells. A mid-epoch file's epoch is run again."""
    match = NUMBERED.fullmatch(name)
    return int(match[1]) + (not match[2]) if match else None


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(path.name for path in folder.iterdir()) if folder.is_dir() else []
    except OSError as error:
        raise InputError(f"Can't read the folder {folder}: {error.strerror}.") from None

"""All that a resumed run needs, and its file: a zip of JSON, weights and NumPy arrays, with no pickle."""

import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from ..errors import InputError, brief
from ..files import replacing
from ..objectives import Score
from .identity import Identity
from .optimizers import Arrays

# Raise it for any change that an earlier release would misread, and migrate in `read_record`.
STATE_VERSION = 1
_RECORD, _WEIGHTS, _ARRAYS = "record.json", "weights.bin", "arrays.json"


class DamagedState(Exception):
    pass


@dataclass
class Progress:
    """Where a run stands. `batch` batches of `epoch` are done."""

    epoch: int = 0
    batch: int = 0
    step: int = 0
    words: int = 0
    batch_words: int = 0
    total_loss: float = 0.0
    seconds: float = 0.0
    prepare_seconds: float = 0.0
    epoch_words: int = 0
    epoch_loss: float = 0.0
    epoch_scored: int = 0
    epoch_seconds: float = 0.0
    # Steps in a row whose loss or gradient was not finite.
    bad_steps: int = 0

    def count(self, words: int, score: Score) -> None:
        """Count one step."""
        self.step += 1
        self.batch += 1
        self.batch_words = words
        self.words += words
        self.epoch_words += words
        self.total_loss += score.loss
        self.epoch_loss += score.loss
        self.epoch_scored += score.tokens

    def next_epoch(self) -> None:
        self.epoch += 1
        self.batch = self.epoch_words = self.epoch_scored = 0
        self.epoch_loss = self.epoch_seconds = 0.0


@dataclass(frozen=True)
class Best:
    epoch: int
    step: int
    words: int
    valid_loss: float | None
    weights_digest: str
    serial: int


@dataclass(frozen=True)
class Origin:
    """The options that began a run, by which a requeued job knows its own work."""

    overwrite: bool = False
    resume_path: str | None = None
    epoch_resume: int | None = None


@dataclass
class Record:
    """Everything in a state but its arrays. With the weights, it is enough to write OUT's files again."""

    identity: Identity
    origin: Origin
    progress: Progress = field(default_factory=Progress)
    best: Best | None = None
    log: list[str] = field(default_factory=list)
    # Set when the run stopped at this save.
    summary: dict[str, Any] | None = None
    # The serial numbers of this run's last saves, this one last.
    saves: list[int] = field(default_factory=list)
    weights_digest: str = ""
    # The numbered weights files that this save writes, and those of a replaced run that it removes.
    files: list[str] = field(default_factory=list)
    obsolete: list[str] = field(default_factory=list)

    @property
    def has_stopped(self) -> bool:
        """Whether a budget ended the run at this save."""
        return self.summary is not None and self.summary["stop_reason"] != "interrupted"


@dataclass(frozen=True)
class State:
    record: Record
    # The tok2vec as users get it.
    weights: bytes
    arrays: Arrays


_RECORD_ADAPTER = TypeAdapter(Record)


def write_state(path: Path, state: State) -> None:
    record = {"version": STATE_VERSION, **_RECORD_ADAPTER.dump_python(state.record)}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_RECORD, json.dumps(record))
        archive.writestr(_WEIGHTS, state.weights)
        archive.writestr(_ARRAYS, json.dumps(list(state.arrays)))
        for name, array in state.arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_record(path: Path) -> Record:
    with _opened(path) as archive:
        content = json.loads(archive.read(_RECORD))
        if content.pop("version") > STATE_VERSION:
            raise InputError(f"{path} was saved by a later release of nlp-pretrain. Upgrade to continue that run.")
        return _RECORD_ADAPTER.validate_python(content)


def read_state(path: Path) -> State:
    record = read_record(path)
    with _opened(path) as archive:
        # Each member is read whole, so that its checksum is verified.
        names = json.loads(archive.read(_ARRAYS))
        arrays = {name: np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False) for name in names}
        return State(record, archive.read(_WEIGHTS), arrays)


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except PermissionError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None
    except (InputError, MemoryError):
        raise
    except Exception as error:
        # A flipped bit in a zip's directory can surface as almost any error.
        raise DamagedState(brief(error, 100)) from error

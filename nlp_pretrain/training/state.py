"""All that a resumed run needs, and its file: a zip of JSON, weights and NumPy arrays, with no pickle."""

import io
import json
import uuid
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
STATES_KEPT = 3
_RECORD, _WEIGHTS, _ARRAYS = "record.json", "weights.bin", "arrays.json"
_SNAPSHOT = "snapshot/"


class DamagedState(Exception):
    pass


@dataclass
class Stretch:
    """Sums over some steps."""

    words: int = 0
    loss: float = 0.0
    scored: int = 0
    seconds: float = 0.0

    @property
    def mean_loss(self) -> float | None:
        return Score(self.loss, self.scored).mean

    @property
    def rate(self) -> float | None:
        return round(self.words / self.seconds, 1) if self.words and self.seconds else None


@dataclass
class SpikeWatch:
    """The usual loss over the `seen` sound steps, and the recent spikes."""

    seen: int = 0
    mean: float = 0.0
    variance: float = 0.0
    snapshot_step: int = 0
    snapshot_mean: float = 0.0
    snapshot_variance: float = 0.0
    count: int = 0
    last_step: int = 0


@dataclass
class Progress:
    """Where a run stands. `batch` batches of `epoch` are done."""

    epoch: int = 0
    batch: int = 0
    step: int = 0
    words: int = 0
    total_loss: float = 0.0
    seconds: float = 0.0
    prepare_seconds: float = 0.0
    this_epoch: Stretch = field(default_factory=Stretch)
    since_report: Stretch = field(default_factory=Stretch)
    reports: int = 0
    # Of the latest step.
    learn_rate: float = 0.0
    grad_norm: float = 0.0
    valid_losses: list[float] = field(default_factory=list)
    validated_words: int = 0
    # Steps in a row whose loss or gradient was not finite.
    bad_steps: int = 0
    spikes: SpikeWatch = field(default_factory=SpikeWatch)

    def count(self, batches: int, words: int, score: Score) -> None:
        """Count one step."""
        self.step += 1
        self.batch += batches
        self.words += words
        self.total_loss += score.loss
        for stretch in (self.this_epoch, self.since_report):
            stretch.words += words
            stretch.loss += score.loss
            stretch.scored += score.tokens

    def add_seconds(self, seconds: float) -> None:
        self.seconds += seconds
        self.this_epoch.seconds += seconds
        self.since_report.seconds += seconds

    def next_epoch(self) -> None:
        self.epoch, self.batch, self.this_epoch = self.epoch + 1, 0, Stretch()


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
    budgets: str = ""


@dataclass
class Record:
    """Everything in a state but its arrays. With the weights, it is enough to write OUT's files again."""

    identity: Identity
    origin: Origin
    progress: Progress = field(default_factory=Progress)
    # Tells this run's reports from those of a run that it replaced, or that it follows from `first_epoch` on.
    run: str = field(default_factory=lambda: uuid.uuid4().hex[:8])
    first_epoch: int = 0
    best: Best | None = None
    log: list[str] = field(default_factory=list)
    # Set when the run stopped at this save.
    summary: dict[str, Any] | None = None
    # The serial numbers of this run's last saves, this one last.
    saves: list[int] = field(default_factory=list)
    weights_digest: str = ""
    # The numbered weights files that this save writes, and those that it removes.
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
    # The arrays to roll back to after a spike, unless those are `arrays`.
    snapshot: Arrays


_RECORD_ADAPTER = TypeAdapter(Record)


def write_state(path: Path, state: State) -> None:
    record = {"version": STATE_VERSION, **_RECORD_ADAPTER.dump_python(state.record)}
    arrays = state.arrays | {_SNAPSHOT + name: array for name, array in state.snapshot.items()}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_RECORD, json.dumps(record))
        archive.writestr(_WEIGHTS, state.weights)
        archive.writestr(_ARRAYS, json.dumps(list(arrays)))
        for name, array in arrays.items():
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
        snapshot = {name.removeprefix(_SNAPSHOT): arrays.pop(name) for name in names if name.startswith(_SNAPSHOT)}
        return State(record, archive.read(_WEIGHTS), arrays, snapshot)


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

"""A checkpoint's file, `state/save-N.zip`: JSON, weights and NumPy arrays, with no pickle."""

import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import InputError, brief
from ..optim.base import StateDict
from ..utils.files import replacing
from .schema import Metadata, NewerFormat, decode_metadata, encode_metadata

_METADATA = "record.json"
_WEIGHTS = "weights.bin"
_ARRAY_NAMES = "arrays.json"
_SNAPSHOT_PREFIX = "snapshot/"


class DamagedCheckpoint(Exception):
    pass


@dataclass(frozen=True)
class Checkpoint:
    metadata: Metadata
    # The weights file, as users get it.
    weights: bytes
    state_dict: StateDict
    # What a loss spike rolls back to. It is empty where that is `state_dict`.
    snapshot: StateDict


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    arrays = checkpoint.state_dict | {_SNAPSHOT_PREFIX + name: array for name, array in checkpoint.snapshot.items()}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_METADATA, json.dumps(encode_metadata(checkpoint.metadata)))
        archive.writestr(_WEIGHTS, checkpoint.weights)
        archive.writestr(_ARRAY_NAMES, json.dumps(list(arrays)))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_metadata(path: Path) -> Metadata:
    with _open_archive(path) as archive:
        return decode_metadata(json.loads(archive.read(_METADATA)))


def read_checkpoint(path: Path) -> Checkpoint:
    metadata = read_metadata(path)
    state_dict: StateDict = {}
    snapshot: StateDict = {}
    with _open_archive(path) as archive:
        for name in json.loads(archive.read(_ARRAY_NAMES)):
            # Reading a member whole verifies its checksum.
            array = np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)
            if name.startswith(_SNAPSHOT_PREFIX):
                snapshot[name.removeprefix(_SNAPSHOT_PREFIX)] = array
            else:
                state_dict[name] = array
        return Checkpoint(metadata, archive.read(_WEIGHTS), state_dict, snapshot)


@contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except PermissionError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None
    except NewerFormat:
        raise InputError(
            f"{path} was saved by a later release of nlp-pretrain. Upgrade to continue that run."
        ) from None
    except MemoryError:
        raise
    except Exception as error:
        # A flipped bit in a zip's directory can surface as almost any error.
        raise DamagedCheckpoint(brief(error, 100)) from error

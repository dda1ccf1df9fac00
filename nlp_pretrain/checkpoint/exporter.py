"""`OUT/pipeline` or `OUT/transformer`: a folder derived from the best checkpoint, and replaced whole or not at all."""

import itertools
import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from ..events import Emit, RunWarning
from ..optim.base import StateDict
from ..utils.files import PARTIAL_SUFFIX, replacing_folder, writing

# The key in `meta.json` that marks a folder as ours.
ORIGIN_KEY = "nlp_pretrain"


class Exporter(Protocol):
    """Only rank 0 calls it."""

    folder_name: str
    # Whether `set_best` was called since the last `write`.
    has_changed: bool

    def set_best(self, state_dict: StateDict, words: int) -> None:
        """Take the state that was reached after training on `words`. The arrays may change after the call."""

    def write(self, folder: Path) -> None: ...

    def write_beside(self, output_dir: Path) -> None:
        """Write what else belongs in the run's folder. It is called before training, and again at the end."""

    def warnings(self) -> list[str]:
        """What the user should know of the result, once the run is over."""


def write_export(exporter: Exporter, path: Path, emit: Emit) -> None:
    if exporter.has_changed:
        replace_export(path, exporter.write, emit)


def replace_export(path: Path, write: Callable[[Path], object], emit: Emit) -> None:
    """A folder of that name which is not ours is kept under another."""
    if path.exists() and not is_exported(path):
        backup = next(each for n in itertools.count(1) if not (each := path.with_suffix(f".{n}.old")).exists())
        with writing(backup):
            path.rename(backup)
        emit(RunWarning(f"{path} was not written by nlp-pretrain. It is now {backup}."))
    with replacing_folder(path) as folder:
        write(folder)


def read_origin(path: Path) -> dict[str, Any] | None:
    """What we wrote in the folder's `meta.json`."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        return dict(json.loads((path / "meta.json").read_bytes())[ORIGIN_KEY])
    return None


def is_exported(path: Path) -> bool:
    return read_origin(path) is not None


def remove_export(path: Path) -> None:
    hidden = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    with writing(path):
        shutil.rmtree(hidden, ignore_errors=True)
        shutil.rmtree(path.rename(hidden))

"""From a teacher's states to compact targets."""

import io
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..utils.files import digest, write_file
from ..utils.pca import principal_map


@dataclass(frozen=True)
class Projection:
    mean: Any
    matrix: Any

    @classmethod
    def fit(cls, states: Any, width: int) -> "Projection":
        """Standardise each dimension, and keep the principal components."""
        states = states[states.any(axis=1)]
        mean, deviation = states.mean(axis=0), states.std(axis=0) + 1e-6
        return cls(mean, principal_map((states - mean) / deviation, width) / deviation[:, None])

    @classmethod
    def read(cls, path: Path) -> "Projection | None":
        with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(path) as arrays:
            return cls(arrays["mean"], arrays["matrix"])
        return None

    def write(self, path: Path) -> None:
        content = io.BytesIO()
        np.savez(content, mean=self.mean, matrix=self.matrix)
        write_file(path, content.getvalue())

    @property
    def fingerprint(self) -> str:
        return digest(self.mean.tobytes(), self.matrix.tobytes())

    def targets(self, states: Any) -> Any:
        """Only a target's direction counts, so each is scaled to fill a byte. A row of zeros stays one."""
        rows = (states - self.mean) @ self.matrix
        rows *= 127 * states.any(axis=1, keepdims=True) / np.abs(rows).max(axis=1, keepdims=True).clip(1e-12)
        return np.rint(rows).astype(np.int8)

"""Compressing the teacher's hidden states into int8 targets."""

import io
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...utils.files import digest, write_file
from ...utils.pca import pca_projection


@dataclass(frozen=True)
class Projection:
    """The affine map `(states - mean) @ matrix`."""

    # (hidden_size,)
    mean: NDArray[np.float32]
    # (hidden_size, width)
    matrix: NDArray[np.float32]

    @classmethod
    def fit(cls, states: NDArray[np.float32], width: int) -> "Projection":
        """Standardise each dimension, and keep the top `width` principal components. Zero rows are ignored."""
        states = states[states.any(axis=1)]
        mean = states.mean(axis=0)
        deviation = states.std(axis=0) + 1e-6
        return cls(mean, pca_projection((states - mean) / deviation, width) / deviation[:, None])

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

    def targets(self, states: NDArray[np.float32]) -> NDArray[np.int8]:
        """(n_tokens, width). Only direction matters, so each row is scaled to a peak of 127. Zero rows stay zero."""
        rows = (states - self.mean) @ self.matrix
        rows *= 127 * states.any(axis=1, keepdims=True) / np.abs(rows).max(axis=1, keepdims=True).clip(1e-12)
        return np.rint(rows).astype(np.int8)

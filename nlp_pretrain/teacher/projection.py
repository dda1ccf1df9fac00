"""From a teacher's states to compact targets."""

import io
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..files import digest, write_file

_WHITENING = 0.0


@dataclass(frozen=True)
class Projection:
    mean: Any
    matrix: Any

    @classmethod
    def fit(cls, states: Any, width: int) -> "Projection":
        """Standardise each dimension, and keep the principal components."""
        states = states[states.any(axis=1)]
        mean, deviation = states.mean(axis=0), states.std(axis=0) + 1e-6
        standard = (states - mean) / deviation
        variances, axes = np.linalg.eigh((standard.T @ standard).astype(np.float64) / len(states))
        variances, axes = variances[-width:].clip(1e-3), axes[:, -width:]
        # The axes' signs and order hang on rounding. The basis nearest to a fixed one doesn't, so a saved head
        # still fits a cache that is built again. It also evens the columns out, which suits eight bits.
        left, _, right = np.linalg.svd(axes.T @ np.random.default_rng(0).normal(size=(len(axes), width)), False)
        matrix = axes * variances ** (-_WHITENING / 2) @ left @ right / deviation[:, None]
        return cls(mean, matrix.astype(np.float32))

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

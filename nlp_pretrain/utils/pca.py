"""Principal components, in a basis that rounding doesn't change."""

from typing import Any

import numpy as np


def principal_map(centred: Any, width: int, whitening: float = 0.0) -> Any:
    """A matrix that takes such rows to `width` columns. A `whitening` of 1 would give all components one variance."""
    variances, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64) / len(centred))
    variances, axes = variances[-width:].clip(1e-4 * variances[-1] + 1e-12), axes[:, -width:]
    # The axes' signs and order hang on rounding. The basis nearest to a fixed one doesn't, so a saved head still
    # fits targets that are made again on other hardware. It also evens the columns out, which suits eight bits.
    left, _, right = np.linalg.svd(axes.T @ np.random.default_rng(0).normal(size=(len(axes), width)), False)
    return (axes * variances ** (-whitening / 2) @ left @ right).astype(np.float32)

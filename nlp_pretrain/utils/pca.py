"""Principal component analysis, in a basis that is stable under rounding errors."""

import numpy as np
from numpy.typing import NDArray


def pca_projection(centred: NDArray[np.floating], width: int, whitening: float = 0.0) -> NDArray[np.float32]:
    """The (n_features, width) projection onto the top components of `centred`, which is (n_samples, n_features).

    It is `axes * variances ** (-whitening / 2) @ rotation`, so a `whitening` of 1 gives every component unit variance.
    """
    variances, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64) / len(centred))
    variances = variances[-width:].clip(1e-4 * variances[-1] + 1e-12)
    axes = axes[:, -width:]
    # The axes' signs and order depend on rounding. Rotating them towards a fixed basis (orthogonal Procrustes) removes
    # that, so a saved head still fits targets that are recomputed on other hardware. It also balances the columns'
    # variances, which suits int8.
    fixed_basis = np.random.default_rng(0).normal(size=(len(axes), width))
    left, _, right = np.linalg.svd(axes.T @ fixed_basis, full_matrices=False)
    return (axes * variances ** (-whitening / 2) @ left @ right).astype(np.float32)

"""Kernel ridge regression. Leaving out each text in turn takes one inverse: with G = (K + noise I)^-1,

prediction_i = y_i - (G y)_i / G_ii
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .features import Rows

Array = NDArray[Any]
_NOISE = 0.7
# The kernel of two rows is exp(_SHARPNESS * (cosine - 1)).
_SHARPNESS = 1.0


def kernel(features: Sequence[Rows]) -> Array:
    """The mean over the sets of features, each scaled to a spread of 1."""
    kernels = (np.exp(_SHARPNESS * (rows @ rows.T - 1)) for rows in features)
    return np.asarray(sum(each / max(1 - each.mean(), 1e-3) for each in kernels)) / len(features)


def left_out(kernel: Array, targets: Array) -> Array:
    """Each text's (n_classes,), from all the other texts."""
    inverse = np.linalg.inv(kernel + _NOISE * np.eye(len(kernel), dtype=kernel.dtype))
    predictions: Array = targets - inverse @ targets / np.diag(inverse)[:, None]
    return predictions

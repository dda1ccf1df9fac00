"""Kernel ridge regression. Leaving out each text in turn takes one inverse: with G = (K + noise I)^-1,

prediction_i = y_i - (G y)_i / G_ii
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .features import Rows

Array = NDArray[Any]
_NOISE = 0.45


def similarities(first: Rows, second: Rows) -> Array:
    """The kernel, exp(cosine - 1)."""
    return np.asarray(np.exp(first @ second.T - 1))


class Ridge:
    def __init__(self, kernel: Array, targets: Array) -> None:
        inverse = np.linalg.inv(kernel + _NOISE * np.eye(len(kernel), dtype=kernel.dtype))
        self._coefficients = inverse @ targets
        # Each text's (n_classes,), from all the other texts.
        self.left_out: Array = targets - self._coefficients / np.diag(inverse)[:, None]

    def predict(self, kernel: Array) -> Array:
        """From (n_texts, n_labelled)."""
        return np.asarray(kernel @ self._coefficients)

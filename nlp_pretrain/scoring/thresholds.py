"""The threshold above which a text has a category, where it may have several."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_CANDIDATES = np.arange(2, 15) / 20
_DEFAULT = 0.5
# A class with fewer positive texts has less of a say, and one with a single text next to none.
_ENOUGH_POSITIVES = 5
# Roughly, that of the difference between two thresholds' F, for one positive text.
_DEVIATION = 0.3


def best_threshold(scores: NDArray[Any], targets: NDArray[Any]) -> tuple[float, float]:
    """The threshold, and its macro F. Few texts give a jagged curve, so it is chosen by the theory where they allow.

    For calibrated probabilities, the best one is half of the best F (Lipton et al., 2014). The nearest to that is
    taken, of those within a standard error of the best.

    Both arrays are (n_texts, n_classes), and an unknown target is NaN. Targets may be probabilities: a class's F
    is then the ratio of its expected counts, 2 TP / (predicted + true).
    """
    is_known, truth = ~np.isnan(targets), np.nan_to_num(targets)
    if not (occurs := truth.sum(axis=0) > 0).any():
        return _DEFAULT, 0.0
    predicted = ((scores >= _CANDIDATES[:, None, None]) & is_known)[:, :, occurs]
    truth = truth[:, occurs]
    positives = truth.sum(axis=0)
    by_class = 2 * (predicted * truth).sum(axis=1) / (predicted.sum(axis=1) + positives)
    means = np.average(by_class, axis=1, weights=(positives - 1).clip(0.01, _ENOUGH_POSITIVES))
    is_as_good = means >= means.max() - _DEVIATION / np.sqrt(len(positives) * np.median(positives))
    best = np.where(is_as_good, abs(_CANDIDATES - by_class.mean(axis=1).max() / 2), np.inf).argmin()
    return round(float(_CANDIDATES[best]), 2), float(by_class[best].mean())

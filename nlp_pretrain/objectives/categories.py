"""A text classifier's targets, which may be probabilities, or known only in part."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from thinc.api import Model


def category_targets(given: NDArray[Any], scores: NDArray[Any], *, is_exclusive: bool) -> NDArray[Any]:
    """All are (n_docs, n_labels). Where `given` is NaN the label is unknown, and the model's own score stands in.

    Exclusive targets sum to 1. A positive label rules out the unknown ones. With only negative labels, the unknown
    ones share all the probability.
    """
    is_unknown = np.isnan(given)
    if not is_exclusive:
        return np.where(is_unknown, scores, given)
    known = np.nan_to_num(given)
    targets = np.where(known.any(axis=1, keepdims=True), known, scores * is_unknown)
    totals = targets.sum(axis=1, keepdims=True)
    return np.where(totals > 0, targets / np.maximum(totals, 1e-30), scores)


def category_gradient(model: Model, scores: NDArray[Any], targets: NDArray[Any]) -> NDArray[Any]:
    """spaCy's, `scores - targets`, but divided by a last logistic layer's slope, which makes it the cross-entropy's.

    Otherwise a rare category's gradient vanishes as its score nears 0, and it is never learned.
    """
    while model.layers and ">>" in model.name:
        model = model.layers[-1]
    slope = np.maximum(scores * (1 - scores), 1e-30) if model.name == "logistic" else 1
    return (scores - targets) / slope

"""Calibration: p' = sigmoid(slope * logit(p) + shift), or for exclusive classes softmax(slope * log p).

A run may hold out only a few dozen texts, so each fit is the mode of a posterior, and not the likelihood's.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..annotation.scores import CALIBRATION

Array = NDArray[Any]
# A float32 can come no nearer to 1.
_EPSILON = 1e-7
_SLOPES = np.geomspace(0.05, 20, 121)
_MIN_SLOPE = 0.05
_NEWTON_STEPS = 30


class Calibration(NamedTuple):
    slope: float = 1.0
    shift: float = 0.0

    def apply(self, probabilities: Any) -> Array:
        return _sigmoid(self.slope * logit(probabilities) + self.shift)


def calibrated(pipe: Any, scores: Array) -> Array:
    """A component's scores of spans, by the calibration that it was saved with, if any."""
    return Calibration(*pipe.cfg[CALIBRATION]).apply(scores) if CALIBRATION in pipe.cfg else scores


def logit(probabilities: Any) -> Array:
    clipped = np.clip(np.asarray(probabilities, np.float64), _EPSILON, 1 - _EPSILON)
    logits: Array = np.log(clipped / (1 - clipped))
    return logits


def fit_platt(logits: Array, is_right: Array, prior: Calibration, deviations: tuple[float, float]) -> Calibration:
    """Platt's scaling, with a normal prior on the slope and the shift. The order of the scores is kept."""
    inputs = np.column_stack([logits, np.ones(len(logits))])
    mean, precision = np.array(prior), np.diag(1 / np.square(deviations))

    def loss(point: Array) -> float:
        scores = inputs @ point
        return float(
            (np.logaddexp(0, scores) - is_right * scores).sum() + (point - mean) @ precision @ (point - mean) / 2
        )

    point = mean
    for _ in range(_NEWTON_STEPS):
        fitted = _sigmoid(inputs @ point)
        gradient = inputs.T @ (fitted - is_right) + precision @ (point - mean)
        step = np.linalg.solve((inputs.T * fitted * (1 - fitted)) @ inputs + precision, gradient)
        # Far from the mode, a whole step overshoots.
        point = min((point - step / 4**halvings for halvings in range(5)), key=loss)
        if abs(step).max() < 1e-4:
            break
    return Calibration(round(max(float(point[0]), _MIN_SLOPE), 3), round(float(point[1]), 3))


def fit_temperature(probabilities: Array, classes: Array, deviation: float, prior: float = 1.0) -> Calibration:
    """For (texts, classes), with a normal prior on log(slope), around that of `prior`.

    The likelihood is that of the best class being right, so a few labels that the model rules out can't flatten all.
    """
    logs = np.log(np.maximum(probabilities, 1e-30))
    logs -= logs.max(axis=1, keepdims=True)
    is_right = logs.argmax(axis=1) == classes

    def loss(slope: float) -> float:
        best = logit(1 / np.exp(slope * logs).sum(axis=1))
        return float((np.logaddexp(0, best) - is_right * best).sum() + (np.log(slope / prior) / deviation) ** 2 / 2)

    return Calibration(round(float(min(_SLOPES, key=loss)), 3))


def slope_for_accuracy(probabilities: Array, accuracy: float) -> float:
    """For (texts, classes): that with which the best class's mean probability is the accuracy."""
    ratios = probabilities / probabilities.max(axis=1, keepdims=True)
    return float(min(_SLOPES, key=lambda slope: abs((1 / (ratios**slope).sum(axis=1)).mean() - accuracy)))


def calibration_error(scores: Array, is_right: Array, n_bins: int = 5) -> float:
    """The mean gap between the score and the share that is right, over bins of equal count."""
    bins = np.array_split(np.argsort(scores, kind="stable"), n_bins)
    return float(sum(abs(scores[each].sum() - is_right[each].sum()) for each in bins) / len(scores))


def _sigmoid(logits: Array) -> Array:
    probabilities: Array = np.exp(-np.logaddexp(0, -logits))
    return probabilities

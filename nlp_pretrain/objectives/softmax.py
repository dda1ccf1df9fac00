"""Softmax cross-entropy, with the logits overwritten by their gradient."""

from typing import Any

import numpy as np
from thinc.api import get_array_module

from ..jit.compiling import helper, kernel
from ..jit.memory import load, store
from ..jit.simd import floats, greatest, total, where, words
from ..jit.target import LANES

# Smaller probabilities change nothing, and would reach the products as slow denormal numbers.
_MIN_LOG_PROBABILITY = np.float32(-30)


def cross_entropy(logits: Any, truth: Any, scale: float) -> float:
    """The loss, summed over rows. `truth` is on the host, and the gradient is multiplied by `scale`."""
    is_on_host = isinstance(logits, np.ndarray) and logits.flags.c_contiguous and logits.dtype == np.float32
    if is_on_host and logits.shape[1] % LANES == 0:
        return _in_one_pass(logits, truth.astype(np.int64), float(scale))
    return with_array_ops(logits, truth, scale)


def with_array_ops(logits: Any, truth: Any, scale: float) -> float:
    xp = get_array_module(logits)
    places = xp.arange(len(logits)), xp.asarray(truth)
    logits -= logits.max(axis=1, keepdims=True)
    true_logits = logits[places]
    xp.exp(xp.maximum(logits, _MIN_LOG_PROBABILITY, out=logits), out=logits)
    totals = logits.sum(axis=1)
    logits *= (scale / totals)[:, None]
    logits[places] -= scale
    return float((xp.log(totals) - true_logits).sum(dtype="float64"))


@helper
def _exp(x: Any) -> Any:
    """As 2^n e^r. Adding 1.5 * 2^23 rounds n into a float's low bits."""
    rounded = x * 1.4426950408889634 + 12582912
    r = x - (rounded - 12582912) * 0.6931471805599453
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * floats((words(rounded) + 127) << 23)


@kernel
def _in_one_pass(logits: Any, truth: Any, scale: float) -> float:
    width, loss = logits.shape[1], 0.0
    for i in range(len(logits)):
        tops, sums = floats(-np.inf), floats(0)
        for j in range(0, width, LANES):
            values = load(logits, (i, j))
            tops = where(values > tops, values, tops)
        top = greatest(tops)
        true_logit = logits[i, truth[i]] - top
        for j in range(0, width, LANES):
            shifted = load(logits, (i, j)) - top
            values = _exp(where(floats(_MIN_LOG_PROBABILITY) > shifted, _MIN_LOG_PROBABILITY, shifted))
            store(logits, (i, j), values)
            sums += values
        factor = np.float32(scale) / total(sums)
        for j in range(0, width, LANES):
            store(logits, (i, j), load(logits, (i, j)) * factor)
        logits[i, truth[i]] -= scale
        loss += np.log(total(sums)) - true_logit
    return loss

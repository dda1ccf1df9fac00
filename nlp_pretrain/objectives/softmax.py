"""Softmax cross-entropy, with the logits overwritten by their gradient."""

from typing import Any

import numpy as np
from thinc.api import get_array_module

from ..jit import kernel
from .classes import LANES

# Smaller probabilities change nothing, and would reach the products as slow denormal numbers.
_MIN_LOG_PROBABILITY = np.float32(-30)


def cross_entropy(logits: Any, truth: Any, scale: float) -> float:
    """The loss, summed over rows. `truth` is on the host, and the gradient is multiplied by `scale`."""
    is_on_host = isinstance(logits, np.ndarray) and logits.flags.c_contiguous and logits.dtype == np.float32
    if is_on_host and logits.shape[1] % LANES == 0:
        return _in_one_pass(logits, truth.astype(np.int64), scale)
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


@kernel("f8(f4[:, ::1], i8[::1], f4)")
def _in_one_pass(logits: Any, truth: Any, scale: float) -> float:
    f4, (n_rows, width), loss = np.float32, logits.shape, 0.0
    tops = np.empty(LANES, np.float32)
    for i in range(n_rows):
        # A maximum that may meet NaN is vectorised only if it is written lane by lane.
        tops[:] = -np.inf
        for block in range(width // LANES):
            for lane in range(LANES):
                value = logits[i, np.uint64(block * LANES + lane)]
                tops[lane] = value if value > tops[lane] else tops[lane]
        top = tops.max()
        true_logit, total = logits[i, truth[i]] - top, f4(0)
        for j in range(width):
            # libm's exp isn't vectorised. This is 2^n e^r, with n rounded by adding 1.5 * 2^23.
            x = logits[i, j] - top
            x = _MIN_LOG_PROBABILITY if x < _MIN_LOG_PROBABILITY else x
            n = np.int32(f4(x * f4(1.4426950408889634) + f4(12582912)).view(np.int32) - np.int32(0x4B400000))
            r = x - f4(n) * f4(0.6931471805599453)
            series = f4(1 / 6) + r * (f4(1 / 24) + r * (f4(1 / 120) + r * f4(1 / 720)))
            series = f4(1) + r * (f4(1) + r * (f4(1 / 2) + r * series))
            value = logits[i, j] = series * np.int32((n + np.int32(127)) << np.int32(23)).view(np.float32)
            total += value
        factor = scale / total
        for j in range(width):
            logits[i, j] *= factor
        logits[i, truth[i]] -= scale
        loss += np.log(total) - true_logit
    return loss

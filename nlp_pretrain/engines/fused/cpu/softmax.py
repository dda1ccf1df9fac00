"""Softmax cross-entropy in one kernel. `ClassTargets.cross_entropy` is its reference."""

import numpy as np

from ....jit.arrays import Floats, Ints
from ....jit.compiling import inlined, kernel
from ....jit.memory import load, store
from ....jit.simd import Vector, floats, reduce_max, reduce_sum, uints, where
from ....jit.target import LANES
from ....objectives import Targets
from ....objectives.classes import MIN_LOG_PROBABILITY, ClassTargets


class FusedClassTargets(ClassTargets):
    """The number of classes must be a multiple of `LANES`, and the logits must be contiguous."""

    def cross_entropy(self, logits: Floats, truth: Ints, scale: float) -> float:
        # The floor is an argument, since a constant from objectives/ is not covered by the kernels' cache key.
        return _cross_entropy(logits, truth.astype(np.int64), float(scale), MIN_LOG_PROBABILITY)


def with_softmax_kernel(targets: Targets) -> Targets:
    """The same targets, with each softmax among them computed by the kernel."""

    def convert(member: Targets) -> Targets:
        if type(member) is ClassTargets and member.n_classes % LANES == 0:
            return FusedClassTargets(member.classes_of, member.n_classes)
        return member

    return targets.map_members(convert)


@inlined
def exp(x: Vector) -> Vector:
    """e^x = 2^n * e^r, with n = round(x / ln 2) and a Taylor series for e^r."""
    # Adding 1.5 * 2^23 leaves n in the float's low bits.
    rounded = x * 1.4426950408889634 + 12582912
    r = x - (rounded - 12582912) * 0.6931471805599453
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * floats((uints(rounded) + 127) << 23)


@kernel
def _cross_entropy(logits: Floats, truth: Ints, scale: float, min_log_probability: float) -> float:
    width = logits.shape[1]
    floor = floats(min_log_probability)
    loss = 0.0
    for i in range(len(logits)):
        maxima = floats(-np.inf)
        for j in range(0, width, LANES):
            values = load(logits, (i, j))
            maxima = where(values > maxima, values, maxima)
        largest = reduce_max(maxima)
        true_logit = logits[i, truth[i]] - largest
        sums = floats(0)
        for j in range(0, width, LANES):
            shifted = load(logits, (i, j)) - largest
            values = exp(where(floor > shifted, floor, shifted))
            store(logits, (i, j), values)
            sums += values
        factor = np.float32(scale) / reduce_sum(sums)
        for j in range(0, width, LANES):
            store(logits, (i, j), load(logits, (i, j)) * factor)
        logits[i, truth[i]] -= scale
        loss += np.log(reduce_sum(sums)) - true_logit
    return loss

"""Comparing a fused engine's loss and gradients with another engine's, since processors and compilers differ."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from ...data.batch import Batch
from ...jit.arrays import Floats
from ...utils.stats import LossStats
from ..base import KernelError
from ..parameters import Parameters


class Tolerance(NamedTuple):
    """The relative errors allowed in the loss, and in each tensor's gradient by its norm."""

    loss: float
    gradient: float


class Outcome(NamedTuple):
    loss: float
    # On the host.
    gradients: Floats


class _Runnable(Protocol):
    def run(self, batch: Batch, scale: float | None) -> LossStats: ...


def loss_and_gradients(engine: _Runnable, parameters: Parameters, batch: Batch) -> Outcome:
    """Dropout must be off, since the two engines draw it differently. The store's gradients are overwritten."""
    parameters.gradients.fill(0)
    loss = engine.run(batch, 1.0).loss
    return Outcome(loss, parameters.ops.to_numpy(parameters.gradients).copy())


def compare(
    actual: Outcome,
    expected: Outcome,
    parameters: Parameters,
    *,
    precision: str,
    tolerance: Tolerance,
    reference: str = "the generic engine",
) -> None:
    """Raise `KernelError` if the fused engine's outcome is too far from that of `reference`."""
    if not math.isclose(actual.loss, expected.loss, rel_tol=tolerance.loss, abs_tol=1e-6):
        raise KernelError(f"in {precision} its loss is {actual.loss:.5g}, and {reference}'s is {expected.loss:.5g}")
    # A gradient that should cancel out is only rounding error, which is small beside the other gradients.
    floor = 1e-3 * np.linalg.norm(expected.gradients) + 1e-12
    for tensor in parameters.tensors:
        truth = expected.gradients[tensor.span]
        error = np.linalg.norm(actual.gradients[tensor.span] - truth) / (np.linalg.norm(truth) + floor)
        if not error < tolerance.gradient:
            raise KernelError(f"in {precision} its gradient of {tensor.name} is {error:.1%} off {reference}'s")

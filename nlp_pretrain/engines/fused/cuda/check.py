"""Holding the engine to the generic one before a run, since cards, drivers and compilers differ."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ....data.batch import Batch
from ...base import Engine
from ...parameters import Parameters
from .device import KernelError
from .engine import CudaEngine

_MAX_TOKENS = 1000
# The loss's and each tensor's gradient's relative errors. Rounding makes some other piece of a maxout win, which
# changes a gradient by much more than it does the loss. So the kernels are first tried in fp32.
_TOLERANCES = {"fp32": (1e-3, 0.05), "fp16": (0.01, 0.3), "bf16": (0.03, 0.6)}
# So that the head, which starts at zero, passes a gradient down.
_NOISE = 0.02


def check_against(engine: CudaEngine, generic: Engine, parameters: Parameters, batch: Batch) -> None:
    """Dropout must be off. The parameters are left as they were."""
    card, batch = engine.card, batch.start(_MAX_TOKENS)
    with _disturbed(parameters):
        expected_loss, expected = _outcome(generic, parameters, batch)
        if not (math.isfinite(expected_loss) and np.isfinite(expected).all()):
            return
        level = card.loss_level.copy()
        try:
            # Low enough for fp16 not to overflow, which a run would recover from.
            card.loss_level.fill(-5)
            for card.precision in dict.fromkeys(["fp32", engine.precision]):
                _compare(_outcome(engine, parameters, batch), (expected_loss, expected), parameters, card.precision)
        finally:
            card.precision, card.loss_level[...] = engine.precision, level


def _compare(actual: tuple[float, Any], expected: tuple[float, Any], parameters: Parameters, precision: str) -> None:
    loss_tolerance, tolerance = _TOLERANCES[precision]
    if not math.isclose(actual[0], expected[0], rel_tol=loss_tolerance, abs_tol=1e-6):
        raise KernelError(f"in {precision} its loss is {actual[0]:.5g}, and the generic engine's is {expected[0]:.5g}")
    # A gradient that should cancel out leaves only rounding, which is small beside the others.
    floor = 1e-3 * np.linalg.norm(expected[1]) + 1e-12
    for tensor in parameters.tensors:
        own, other = actual[1][tensor.span], expected[1][tensor.span]
        if not (error := np.linalg.norm(own - other) / (np.linalg.norm(other) + floor)) < tolerance:
            raise KernelError(f"in {precision} its gradient of {tensor.name} is {error:.0%} off the generic engine's")


def _outcome(engine: Engine, parameters: Parameters, batch: Batch) -> tuple[float, Any]:
    parameters.gradients.fill(0)
    return engine.train(batch, 1.0).loss, parameters.ops.to_numpy(parameters.gradients).copy()


@contextmanager
def _disturbed(parameters: Parameters) -> Iterator[None]:
    values = parameters.values.copy()
    noise = np.random.default_rng(0).standard_normal(parameters.size, np.float32)
    try:
        parameters.values += parameters.ops.asarray(np.float32(_NOISE) * noise)
        with parameters.trial():
            yield
    finally:
        parameters.values[...] = values

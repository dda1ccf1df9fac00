"""Checking the GPU's kernels against the generic engine, on the user's own network, before each run."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ....data.batch import Batch
from ...generic import GenericEngine
from ...parameters import Parameters
from ..check import Tolerance, compare, loss_and_gradients
from .device import CudaDevice
from .engine import CudaEngine

_MAX_TOKENS = 1000
# Rounding changes which piece of some maxouts wins, and that moves a gradient much further than it does the loss.
# So the kernels are first checked in fp32.
TOLERANCES = {
    "fp32": Tolerance(loss=1e-3, gradient=0.05),
    "fp16": Tolerance(loss=0.01, gradient=0.3),
    "bf16": Tolerance(loss=0.03, gradient=0.6),
}
# Added to the weights, so that the head, which starts at zero, passes a gradient down.
_NOISE_STD = 0.02
# Low enough for fp16 not to overflow, which a run would recover from.
_LOSS_SCALE_LEVEL = -5


def check_cuda_engine(engine: CudaEngine, generic: GenericEngine, parameters: Parameters, batch: Batch) -> None:
    """Raise `KernelError` if the two engines disagree. Dropout must be off. The parameters are left as they were."""
    batch = batch.truncate(_MAX_TOKENS)
    noise = np.random.default_rng(0).standard_normal(parameters.size, np.float32)
    with restoring(parameters):
        parameters.values += parameters.ops.asarray(np.float32(_NOISE_STD) * noise)
        expected = loss_and_gradients(generic, parameters, batch)
        if not (math.isfinite(expected.loss) and np.isfinite(expected.gradients).all()):
            return
        for precision in dict.fromkeys(["fp32", engine.precision]):
            with checking_in(precision, engine.device):
                actual = loss_and_gradients(engine, parameters, batch)
            compare(actual, expected, parameters, precision=precision, tolerance=TOLERANCES[precision])


@contextmanager
def checking_in(precision: str, device: CudaDevice) -> Iterator[None]:
    """Inside the block, the device has this precision and a low loss scale."""
    own_precision = device.precision
    level = device.loss_scale_level.copy()
    try:
        device.precision = precision
        device.loss_scale_level.fill(_LOSS_SCALE_LEVEL)
        yield
    finally:
        device.precision = own_precision
        device.loss_scale_level[...] = level


@contextmanager
def restoring(parameters: Parameters) -> Iterator[None]:
    """On leaving the block, the values are as they were, and there are no gradients."""
    values = parameters.values.copy()
    try:
        with parameters.discarding_gradients():
            yield
    finally:
        parameters.values[...] = values
        parameters.update_host_layers()

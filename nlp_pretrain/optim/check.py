"""Checking our Adam's kernels against Thinc's optimizer, on a few small tensors."""

import math
from collections.abc import Callable

import numpy as np
from thinc.api import Model, Ops, Optimizer
from thinc.types import FloatsXd

from ..engines.base import KernelError
from ..engines.parameters import Parameters
from .base import FlatOptimizer, StateDict
from .thinc import ThincOptimizer

# The first tensor has more than one chunk, and neither is a whole number of vectors.
_SHAPES = {"W": (131, 67), "b": (21,)}
# The gradients' standard deviation in each step. The first is clipped, and the second is not.
_GRADIENT_STDS = (1.0, 1e-3, 0.02)
_MAX_NORM = 50.0
_TOLERANCE = 1e-3
_NORMS = "the gradient's norm"


def check_adam(build: Callable[[Optimizer, Parameters, float | None], FlatOptimizer], ops: Ops) -> None:
    """Raise `KernelError` unless the optimizer that `build` makes follows Thinc's, with either form of L2."""
    for is_weight_decay in (True, False):
        # Our whole gradient's norm includes an L2 penalty, and that of `ThincOptimizer` does not.
        max_norm = _MAX_NORM if is_weight_decay else None
        expected = _run(ThincOptimizer(_adam(is_weight_decay), _parameters(ops), max_norm))
        actual = _run(build(_adam(is_weight_decay), _parameters(ops), max_norm))
        if not is_weight_decay:
            del expected[_NORMS]
        for name, reference in expected.items():
            error = np.linalg.norm(actual.get(name, math.nan) - reference)
            if not error <= _TOLERANCE * np.linalg.norm(reference):
                raise KernelError(f"it disagrees with Thinc's on {name.partition('/')[0]}")


def _adam(is_weight_decay: bool) -> Optimizer:
    return Optimizer(0.1, L2=0.1, beta1=0.8, beta2=0.9, grad_clip=5.0, L2_is_weight_decay=is_weight_decay)


def _parameters(ops: Ops) -> Parameters:
    random = np.random.default_rng(0)
    values: dict[str, FloatsXd | None] = {
        key: ops.asarray_f(random.standard_normal(shape).tolist()) for key, shape in _SHAPES.items()
    }
    layer: Model = Model("example", lambda model, inputs, is_train: (inputs, None), params=values, ops=ops)
    parameters = Parameters(layer, {})
    parameters.reached[:] = True
    return parameters


def _run(optimizer: FlatOptimizer) -> StateDict:
    """The state after a few steps, with the gradient norms and what is left of the gradients."""
    parameters = optimizer.parameters
    random = np.random.default_rng(1)
    norms = []
    for std in _GRADIENT_STDS:
        for tensor in parameters.tensors:
            gradient = np.float32(std) * random.standard_normal(tensor.shape, np.float32)
            tensor.view(parameters.gradients)[...] = parameters.ops.asarray(gradient)
        norm = optimizer.step()
        norms.append(norm() if callable(norm) else norm)
    gradients = parameters.ops.to_numpy(parameters.gradients)
    return optimizer.state_dict() | {_NORMS: np.array(norms, float), "clearing the gradient": gradients}

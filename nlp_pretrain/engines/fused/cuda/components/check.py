"""Checking the GPU's kernels for an encoder and its components against the CPU's, before each run.

The reference is the CPU's fused engine in fp32, since spaCy's parser differs from ours on purpose. The weights are
random: a trained component's loss on its own labels is too small to compare, and a continued run must get the verdict
that its start got.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .....annotation.columns import LabelledBatch
from .....jit.arrays import Floats
from ....base import KernelError
from ....parameters import Parameters
from ...check import Outcome, compare
from ...components.base import ComponentEngine, TokenComponent
from ...components.transitions import Transitions
from ..check import TOLERANCES, checking_in, restoring
from ..device import CudaDevice

_MASK_RATE = 0.15
# That of the weights which are not matrices. A matrix's is `_MATRIX_GAIN` over the square root of its inputs.
_STD = 0.2
_MATRIX_GAIN = 0.5
# The weight of a squared distance on the states. It stands in for a classifier, and for any other of Thinc's layers.
_STATES_WEIGHT = 0.01
# Between the biases of two transitions. The rest of a score is far smaller.
_CHOICE_MARGIN = 50


@dataclass(frozen=True, kw_only=True)
class ComponentCheck:
    """Two engines for the same encoder and components, each with its own store."""

    on_gpu: ComponentEngine
    parameters: Parameters
    on_cpu: ComponentEngine
    host_parameters: Parameters
    components: Sequence[TokenComponent]
    device: CudaDevice

    def run(self, batch: LabelledBatch) -> None:
        """Raise `KernelError` if the engines disagree. Dropout must be off. The parameters are left as they were."""
        batch = replace(batch, mask_rate=_MASK_RATE)
        with restoring(self.parameters):
            try:
                self._compare(batch, "fp32", self._random_values(seed=0))
            except KernelError:
                # Where two transitions tie to within rounding, correct engines may parse a text differently.
                self._compare(batch, "fp32", self._random_values(seed=1))
            if (precision := self.device.precision) != "fp32":
                self._compare(batch, precision, self._with_fixed_choices(self._random_values(seed=0)))

    def _compare(self, batch: LabelledBatch, precision: str, values: Floats) -> None:
        expected = _outcome(self.on_cpu, self.host_parameters, values, batch)
        with checking_in(precision, self.device):
            actual = _outcome(self.on_gpu, self.parameters, values, batch)
        tolerance = TOLERANCES[precision]
        compare(actual, expected, self.parameters, precision=precision, tolerance=tolerance, reference="the CPU")

    def _random_values(self, seed: int) -> Floats:
        values = np.random.default_rng(seed).standard_normal(self.parameters.size, np.float32)
        for tensor in self.parameters.tensors:
            values[tensor.span] *= _MATRIX_GAIN / tensor.shape[-1] ** 0.5 if tensor.key == "W" else _STD
            # A layer norm's gain.
            if tensor.key == "G":
                values[tensor.span] += 1
        return values

    def _with_fixed_choices(self, values: Floats) -> Floats:
        """Let the biases rank the transitions, since rounding to 16 bits would change some choices in any batch."""
        for each in self.components:
            if isinstance(each, Transitions):
                biases = self.parameters.find(each.upper or each.lower, "b").view(values).reshape(len(each.moves), -1)
                biases += _CHOICE_MARGIN * np.arange(1, len(biases) + 1, dtype=np.float32)[:, None]
        return values


def _outcome(engine: ComponentEngine, parameters: Parameters, values: Floats, batch: LabelledBatch) -> Outcome:
    ops = parameters.ops
    parameters.values[...] = ops.asarray(values)
    parameters.gradients.fill(0)
    engine.forward(batch)
    states = engine.states()
    states -= ops.asarray(np.random.default_rng(0).standard_normal(states.shape, np.float32))
    states *= _STATES_WEIGHT
    engine.backward(states)
    return Outcome(engine.loss(), ops.to_numpy(parameters.gradients).copy())

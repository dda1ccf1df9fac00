"""Checking the CPU's kernels against the generic engine, once for each compilation.

The check uses a fixed synthetic problem and not the user's. In a very small network or batch, correct int8 kernels can
be far from fp32, and a pass on one model would not speak for the next.
"""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from ....jit.compiling import check_once
from ....jit.thread_pool import ThreadPool
from ...generic import GenericEngine
from ...parameters import Parameters
from ..check import Tolerance, compare, loss_and_gradients
from ..specs import EmbedSpec, HeadSpec, LayerSpec, NetworkSpec, match_network
from .engine import CpuEngine
from .example import build_example

# Rounding changes which piece of some maxouts wins, and that moves a gradient much further than rounding itself does.
# So there are two comparisons: a loose one, and a tight one in which the biases decide the winners and no
# rows are sampled. Each tolerance is at least twice the largest error of correct kernels on 20 random examples.
_TOLERANCES = {
    "fp32": Tolerance(loss=1e-4, gradient=0.05),
    "int16": Tolerance(loss=0.002, gradient=0.2),
    "bf16": Tolerance(loss=0.005, gradient=0.4),
    "int8": Tolerance(loss=0.02, gradient=0.8),
}
_TOLERANCES_WITH_FIXED_WINNERS = {
    "fp32": Tolerance(loss=1e-4, gradient=0.001),
    "int16": Tolerance(loss=0.002, gradient=0.01),
    "bf16": Tolerance(loss=0.005, gradient=0.04),
    "int8": Tolerance(loss=0.02, gradient=0.25),
}
_WINNING_MARGIN = 50
_THREADS = 2


def check_cpu_kernels(spec: NetworkSpec, precision: str, more_heads: Sequence[type[HeadSpec]] = ()) -> None:
    """Raise `KernelError` if the kernels for this network's kinds of layer are wrong in this precision."""
    heads = list(dict.fromkeys([*map(type, spec.heads.values()), *more_heads]))
    for layer in dict.fromkeys(map(type, spec.layers)):
        check_once(check_on_example, type(spec.embed), layer, heads, precision)


def check_on_example(
    embed: type[EmbedSpec], layer: type[LayerSpec], heads: Sequence[type[HeadSpec]], precision: str
) -> None:
    example = build_example(embed, layer, heads)
    network = example.network
    parameters = network.parameters
    generic = GenericEngine(network, example.targets, example.data.corpus.lexicon)
    with closing(ThreadPool(_THREADS)) as pool:
        spec = match_network(network.encoder, network.heads)
        fused = CpuEngine(spec, parameters, example.targets, example.data, pool=pool, precision=precision)

        def compare_engines(tolerance: Tolerance) -> None:
            expected = loss_and_gradients(generic, parameters, example.batch)
            actual = loss_and_gradients(fused, parameters, example.batch)
            compare(actual, expected, parameters, precision=precision, tolerance=tolerance)

        compare_engines(_TOLERANCES[precision])
        fix_maxout_winners(parameters)
        fused.stop_sampling()
        compare_engines(_TOLERANCES_WITH_FIXED_WINNERS[precision])


def fix_maxout_winners(parameters: Parameters) -> None:
    """Raise one bias of each maxout unit so far that its piece always wins. The layer norm removes the offset."""
    for tensor in parameters.tensors:
        if tensor.node.name == "maxout" and tensor.key == "b":
            n_units, n_pieces = tensor.shape
            units = np.arange(n_units)
            tensor.view(parameters.values)[units, units % n_pieces] += _WINNING_MARGIN

"""A linear layer on some of its input's rows: out[i] = inputs[rows[i]] @ W.T + b."""

from collections.abc import Callable

import numpy as np
from thinc.api import Model

from .....jit.arrays import Floats, Ints
from .....jit.calls import list_items, recorded
from .....jit.memory import fill_zeros, load, load_masked, store, store_masked
from .....jit.simd import floats
from .....jit.target import LANES
from ..gemm.activations import (
    backprop_chunk,
    multiply_chunk,
    prefetch_next_chunk,
    quantize_gradient,
    quantize_inputs,
    split_into_tiles,
)
from ..gemm.matrix import BLOCK, CHUNK, GemmBuffers, PackedMatrix
from ..gemm.microkernel import PANEL
from ..gemm.prefetch import clear_prefetches, queue_prefetch
from ..packer import Packed, PackedVectors, Packer
from ..shards import Recorder

_NO_BIAS = np.zeros((0, 0), np.float32)


class PackedLinear:
    def __init__(self, packer: Packer, matrix: PackedMatrix, bias: PackedVectors | None = None) -> None:
        self._packer = packer
        self._bias = bias
        self.matrix = matrix
        self.packed: list[Packed] = [matrix, bias] if bias else [matrix]

    @classmethod
    def from_layer(cls, packer: Packer, node: Model, *, outputs: Ints, columns: Ints) -> "PackedLinear":
        """Some of a Thinc layer's `outputs`, each written to its entry of `columns`."""
        matrix = packer.matrix(node, row_width=node.get_param("W").shape[-1], first_rows=outputs, columns=columns)
        if "b" not in node.param_names:
            return cls(packer, matrix)
        sources = packer.store_indices(node, "b")[outputs]
        return cls(packer, matrix, packer.vectors((1, matrix.shape[2]), sources=sources, destinations=columns))

    @classmethod
    def whole(cls, packer: Packer, node: Model) -> "PackedLinear":
        outputs = np.arange(len(node.get_param("W")))
        return cls.from_layer(packer, node, outputs=outputs, columns=outputs)

    def forward(self, shard: Recorder, inputs: Floats, rows: Ints, out: Floats) -> Callable[[Floats], None]:
        """`rows` is length-prefixed. The backward pass finds the gradient in `out`, and adds to its argument."""
        buffers = self._packer.gemm_buffers(self.matrix, shard.index, len(out))
        bias = self._bias.values if self._bias else _NO_BIAS
        shard.record(linear(inputs, rows, buffers, bias, out))
        return self._backprop(shard, rows, buffers, out)

    def narrow_to(self, shard: Recorder, inputs: Floats, rows: Ints, d_out: Floats) -> Callable[[Floats], None]:
        """A backward pass to use in place of `forward`'s, where only these rows have a gradient."""
        buffers = self._packer.gemm_buffers(self.matrix, shard.index, len(d_out))
        # With no columns to write, this only saves the inputs.
        shard.record(linear(inputs, rows, buffers, _NO_BIAS, _NO_BIAS))
        return self._backprop(shard, rows, buffers, d_out)

    def _backprop(self, shard: Recorder, rows: Ints, buffers: GemmBuffers, d_out: Floats) -> Callable[[Floats], None]:
        d_bias = self._bias.gradients[shard.index] if self._bias else _NO_BIAS
        return lambda d_inputs: shard.record(backprop_linear(d_out, rows, buffers, d_bias, d_inputs))


@recorded
def linear(inputs: Floats, rows: Ints, buffers: GemmBuffers, bias: Floats, out: Floats) -> None:
    """`bias` has one row, or none. The rows of `out` need no padding."""
    packed, saved, scratch = buffers
    starts = list_items(rows)
    n_rows = split_into_tiles(starts, packed, saved)
    output_step = scratch.outputs.shape[2]
    for first in range(0, n_rows, CHUNK):
        count = min(CHUNK, n_rows - first)
        quantize_inputs(inputs, starts, first, count, packed, saved, scratch)
        clear_prefetches(scratch.prefetches)
        # Outputs are written a few columns at a time, so it is too late for this chunk's.
        queue_prefetch(scratch.prefetches, out[first + count : min(first + count + CHUNK, n_rows)])
        prefetch_next_chunk(first, saved, scratch)
        for first_output in range(0, out.shape[1], output_step):
            multiply_chunk(first, count, first_output, packed, saved, scratch)
            for j in range(first_output, min(first_output + output_step, out.shape[1]), LANES):
                offsets = load(bias, (0, j)) if len(bias) else floats(0)
                for t in range(count):
                    store_masked(out, (first + t, j), load(scratch.outputs, (0, t, j - first_output)) + offsets)


@recorded
def backprop_linear(d_out: Floats, rows: Ints, buffers: GemmBuffers, d_bias: Floats, d_inputs: Floats) -> None:
    """Sets `d_bias` and adds to `d_inputs`. Either may be empty."""
    packed, saved, scratch = buffers
    starts = list_items(rows)
    fill_zeros(d_bias)
    for first in range(0, len(starts), CHUNK):
        count = min(CHUNK, len(starts) - first)
        for i in range(first, first + count):
            for j in range(0, packed.forward.shape[1] * PANEL, LANES):
                gradient = load_masked(d_out, (i, j))
                if len(d_bias):
                    store(d_bias, (0, j), load(d_bias, (0, j)) + gradient)
                store(scratch.d_tile, (0, j), gradient)
            quantize_gradient(i % BLOCK, scratch.dither_seed[0] + i, packed, scratch)
        backprop_chunk(first, count, starts, packed, saved, scratch, d_inputs)

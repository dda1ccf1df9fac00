"""Packing a stage's weights, and making their gradient from what all the shards have kept."""

from typing import Any

import numpy as np

from ....jit.compiling import helper, kernel
from ....jit.simd import Code, clear, floats, instructions, load, load_within, store, store_within
from ....jit.target import LANES
from .operands import is_scaled, set_steps, to_panels, top_of
from .product import PANEL, Array, add_transposed_product
from .stage import BLOCK, GROUP, Kept, Packed, Scratch
from .winograd import PARTS, WEIGHT_GAINS, join_weight_gradients, split_weights


@instructions(lambda array, address: array)
def _moved(code: Code, array: Any, address: Any) -> Any:
    """An array laid out like this one, at that address."""
    view = code.context.make_array(code.kinds[0])(code.context, code.builder, array)
    view.data = code.inttoptr(address, view.data.type)
    return view._getvalue()


@helper
def _narrow_row(weights: Array, unit: int, piece: int, inverses: Array, operand: Array, row: int) -> None:
    size, n_inputs = weights.shape[2], operand.shape[2]
    if unit >= len(weights):
        for part in range(len(operand)):
            for j in range(0, n_inputs, LANES):
                store(operand, (part, row, j), floats(0))
    elif len(operand) == 1:
        width = n_inputs // size
        for k in range(size):
            for j in range(0, width, LANES):
                store(operand, (0, row, k * width + j), load_within(weights, (unit, piece, k, j)) * inverses[0])
    else:
        for j in range(0, n_inputs, LANES):
            before, at = load_within(weights, (unit, piece, 0, j)), load_within(weights, (unit, piece, 1, j))
            parts = split_weights((before, at, load_within(weights, (unit, piece, 2, j))))
            for part in range(PARTS):
                store(operand, (part, row, j), parts[part] * inverses[part])


@kernel
def pack(weights: Array, flat: Array, packed: Packed, scratch: Scratch) -> None:
    """`flat` is the weights as a single row."""
    operand, width = scratch.inputs, scratch.d_best.shape[1]
    top = top_of(flat, 0, 1 if is_scaled(operand) else 0)
    set_steps(operand, top, WEIGHT_GAINS, packed.steps, scratch.inverses)
    source, forward = operand.view(np.uint32), packed.forward.view(np.uint32)
    for panel in range(forward.shape[1]):
        piece, first_unit = divmod(panel * PANEL, width)
        for row in range(PANEL):
            _narrow_row(weights, first_unit + row, piece, scratch.inverses, operand, row)
        for part in range(len(operand)):
            to_panels(operand, part, PANEL, packed.backward[part], panel * PANEL)
            for word in range(np.uint64(forward.shape[2])):
                for row in range(PANEL):
                    forward[part, panel, word, row] = source[part, row, word]


@helper
def _add_row(sums: Array, row: int, gradients: Array, unit: int, piece: int) -> None:
    size = gradients.shape[2]
    for j in range(0, gradients.shape[3], LANES):
        if len(sums) == 1:
            for k in range(size):
                place, found = (unit, piece, k, j), load(sums, (0, row, k * (sums.shape[2] // size) + j))
                store_within(gradients, place, load_within(gradients, place) + found)
        else:
            parts = load(sums, (0, row, j)), load(sums, (1, row, j)), load(sums, (2, row, j))
            window = join_weight_gradients((*parts, load(sums, (3, row, j)), load(sums, (4, row, j))))
            for k in range(3):
                store_within(gradients, (unit, piece, k, j), load_within(gradients, (unit, piece, k, j)) + window[k])


@kernel
def add_weight_gradients(
    register: Array, like: Kept, first: int, stop: int, scratch: Scratch, gradients: Array
) -> None:
    """Add some groups of rows to the store's gradient, shard by shard. `like` is any one shard's."""
    sums, width = scratch.d_inputs, scratch.d_best.shape[1]
    for group in range(first, stop):
        clear(sums)
        for shard in range(len(register)):
            n_tiles, inputs = register[shard, 0], _moved(like.inputs, register[shard, 1])
            d_outputs, steps = _moved(like.gradients, register[shard, 2]), _moved(like.steps, register[shard, 3])
            for block in range((n_tiles + BLOCK - 1) // BLOCK):
                count = min(BLOCK, n_tiles - block * BLOCK)
                for part in range(len(sums)):
                    scale = steps[block, 0, part] * steps[block, 1, part]
                    add_transposed_product(d_outputs[block, part, group], count, inputs[block, part], scale, sums[part])
        for row in range(GROUP):
            piece, unit = divmod(group * GROUP + row, width)
            if piece < gradients.shape[1] and unit < len(gradients):
                _add_row(sums, row, gradients, unit, piece)

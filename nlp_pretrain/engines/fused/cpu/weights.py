"""Packing a stage's weights, and making their gradient from what all the shards have kept."""

from typing import Any

import numpy as np

from ....jit.compiling import helper, kernel
from ....jit.simd import Code, clear, floats, instructions, load, load_within, store, store_within, where, words
from ....jit.target import LANES
from .operands import is_scaled, set_steps, to_panels, top_of
from .product import PANEL, Array, add_transposed_product
from .stage import BLOCK, GROUP, Kept, Packed, Scratch, Source
from .winograd import PARTS, WEIGHT_GAINS, join_weight_gradients, split_weights


@helper
def _narrow_row(source: Source, output: int, inverses: Array, operand: Array, row: int) -> None:
    values, n_inputs = source.values, operand.shape[2]
    if source.bounds[output] == source.bounds[output + 1]:
        for part in range(len(operand)):
            for j in range(0, n_inputs, LANES):
                store(operand, (part, row, j), floats(0))
        return
    first, width = source.rows[source.bounds[output]], n_inputs // source.size
    if len(operand) == 1:
        for k in range(source.size):
            for j in range(0, width, LANES):
                store(operand, (0, row, k * width + j), load_within(values, (first + k, j)) * inverses[0])
        return
    for j in range(0, n_inputs, LANES):
        before, middle = load_within(values, (first, j)), load_within(values, (first + 1, j))
        parts = split_weights((before, middle, load_within(values, (first + 2, j))))
        for part in range(PARTS):
            store(operand, (part, row, j), parts[part] * inverses[part])


@kernel
def pack(source: Source, packed: Packed, scratch: Scratch) -> None:
    operand, top = scratch.inputs, words(0)
    for output in range(len(source.bounds) - 1 if is_scaled(operand) else 0):
        if source.bounds[output] < source.bounds[output + 1]:
            first = source.rows[source.bounds[output]]
            own = top_of(source.values, first, first + source.size)
            top = where(own > top, own, top)
    set_steps(operand, top, WEIGHT_GAINS, packed.steps, scratch.inverses)
    as_words, forward = operand.view(np.uint32), packed.forward.view(np.uint32)
    for panel in range(forward.shape[1]):
        for row in range(PANEL):
            _narrow_row(source, panel * PANEL + row, scratch.inverses, operand, row)
        for part in range(len(operand)):
            to_panels(operand, part, PANEL, packed.backward[part], panel * PANEL)
            for word in range(forward.shape[2]):
                for row in range(PANEL):
                    forward[part, panel, word, row] = as_words[part, row, word]


@instructions(lambda array, address: array)
def _moved(code: Code, array: Any, address: Any) -> Any:
    """An array laid out like this one, at that address."""
    view = code.context.make_array(code.kinds[0])(code.context, code.builder, array)
    view.data = code.inttoptr(address, view.data.type)
    return view._getvalue()


@helper
def _add_row(sums: Array, row: int, share: float, source: Source, first: int) -> None:
    gradients, width = source.gradients, sums.shape[2] // source.size
    for j in range(0, gradients.shape[1], LANES):
        if len(sums) == 1:
            for k in range(source.size):
                found = load(sums, (0, row, k * width + j)) * share
                store_within(gradients, (first + k, j), load_within(gradients, (first + k, j)) + found)
        else:
            parts = load(sums, (0, row, j)), load(sums, (1, row, j)), load(sums, (2, row, j))
            window = join_weight_gradients((*parts, load(sums, (3, row, j)), load(sums, (4, row, j))))
            for k in range(3):
                store_within(gradients, (first + k, j), load_within(gradients, (first + k, j)) + window[k])


@kernel
def add_weight_gradients(register: Array, like: Kept, first: int, stop: int, scratch: Scratch, source: Source) -> None:
    """Add some groups of outputs to the store's gradient, shard by shard. `like` is any one shard's."""
    sums, bounds = scratch.d_inputs, source.bounds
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
        for output in range(group * GROUP, min((group + 1) * GROUP, len(bounds) - 1)):
            for index in range(bounds[output], bounds[output + 1]):
                share = np.float32(1 / (bounds[output + 1] - bounds[output]))
                _add_row(sums, output % GROUP, share, source, source.rows[index])

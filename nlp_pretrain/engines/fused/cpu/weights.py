"""Packing a stage's weights, and making their gradient from what all the shards have kept."""

from typing import Any

import numpy as np

from ....jit.calls import deferred
from ....jit.compiling import helper
from ....jit.memory import clear, load, load_within, store, store_within
from ....jit.simd import Code, floats, instructions, total, words
from ....jit.target import LANES
from .operands import LEAST_STEP, is_scaled, largest, narrow_row, room_beside, step_for, track_top
from .panels import finish_panels, has_bytes, to_panels
from .product import PANEL, Array, add_transposed_product
from .stage import BLOCK, GROUP, Kept, Packed, Scratch, Source
from .terms import per_word
from .winograd import PARTS, join_weight_gradients, split_weights

# Weights of this size, in steps, leave the other operand about as many bits as they have.
_TYPICAL_BYTE = np.float32(16)


@helper
def _take_row(source: Source, output: int, tile: Array) -> None:
    if source.bounds[output] == source.bounds[output + 1]:
        clear(tile)
        return
    values, first, width = source.values, source.rows[source.bounds[output]], tile.shape[1] // source.size
    if len(tile) == 1:
        for k in range(source.size):
            for j in range(0, width, LANES):
                store(tile, (0, k * width + j), load_within(values, (first + k, j)))
        return
    for j in range(0, tile.shape[1], LANES):
        before, middle = load_within(values, (first, j)), load_within(values, (first + 1, j))
        parts = split_weights((before, middle, load_within(values, (first + 2, j))))
        for part in range(PARTS):
            store(tile, (part, j), parts[part])


@helper
def _set_steps(source: Source, packed: Packed, scratch: Scratch) -> None:
    tile, tallies, n_outputs = scratch.tile, scratch.tallies, len(source.bounds) - 1
    clear(tallies)
    for output in range(n_outputs if is_scaled(packed.forward) else 0):
        _take_row(source, output, tile)
        for part in range(len(tile)):
            top, squares = words(load(tallies, (part, 0, 0))), floats(0)
            for j in range(0, tile.shape[1], LANES):
                value = load(tile, (part, j))
                top, squares = track_top(top, value), squares + value * value
            store(tallies, (part, 0, 0), floats(top))
            store(tallies, (part, 1, 0), load(tallies, (part, 1, 0)) + squares)
    for part in range(len(tile)):
        typical = np.sqrt(total(load(tallies, (part, 1, 0))) / np.float32(n_outputs * tile.shape[1]))
        least = LEAST_STEP + (typical / _TYPICAL_BYTE if has_bytes(packed.forward) else np.float32(0))
        packed.scales[part, 0] = step_for(packed.forward, largest(words(load(tallies, (part, 0, 0)))), least)


@deferred
def pack(source: Source, packed: Packed, scratch: Scratch) -> None:
    _set_steps(source, packed, scratch)
    tile, narrowed, scales = scratch.tile, scratch.narrowed, packed.scales
    as_words, forward = narrowed.view(np.uint32), packed.forward.view(np.uint32)
    n_inputs, n_outputs = tile.shape[1], len(source.bounds) - 1
    for panel in range(forward.shape[1]):
        for row in range(PANEL):
            _take_row(source, panel * PANEL + row, tile)
            for part in range(len(tile)):
                narrow_row(tile[part], scales[part, 0], narrowed[part], row, -1)
        for part in range(len(tile)):
            to_panels(narrowed[part], PANEL, packed.backward[part], panel * PANEL)
            for word in range(n_inputs // per_word(narrowed)):
                for row in range(PANEL):
                    forward[part, panel, word, row] = as_words[part, row, word]
    for part in range(len(tile)):
        scales[part, 1] = room_beside(finish_panels(packed.forward[part], n_inputs), n_inputs)
        room = room_beside(finish_panels(packed.backward[part], n_outputs), n_outputs)
        # Larger gradients would leave the inputs too little room in the weights' gradient.
        scales[part, 2] = min(room, _TYPICAL_BYTE * np.sqrt(np.float32(min(n_outputs, 128) // 2)))


@instructions(lambda array, address, length: array)
def _moved(code: Code, array: Any, address: Any, length: Any) -> Any:
    """An array laid out like this one, at that address and of that length."""
    view = code.context.make_array(code.kinds[0])(code.context, code.builder, array)
    view.data, view.shape = code.inttoptr(address, view.data.type), code.insert_value(view.shape, length, 0)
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


@deferred
def add_weight_gradients(thread: int, register: Array, like: Kept, group: int, room: Array, source: Source) -> None:
    """Add a group of outputs to the store's gradient, shard by shard. `like` is laid out as any shard's is."""
    sums, bounds = room[thread], source.bounds
    clear(sums)
    for shard in range(len(register)):
        entry = register[shard]
        n_tiles, n_blocks = entry[0], (entry[0] + BLOCK - 1) // BLOCK
        inputs, d_outputs = _moved(like.inputs, entry[1], n_blocks), _moved(like.gradients, entry[2], n_blocks)
        steps = _moved(like.steps, entry[3], n_blocks)
        for block in range(n_blocks):
            count = min(BLOCK, n_tiles - block * BLOCK)
            for part in range(len(sums)):
                own, following = d_outputs[block, part, group], (block * len(sums) + part + 1) % (n_blocks * len(sums))
                then = d_outputs[following // len(sums), following % len(sums), group]
                add_transposed_product(own, count, inputs[block, part], steps[block, part], sums[part], then)
    for output in range(group * GROUP, min((group + 1) * GROUP, len(bounds) - 1)):
        for index in range(bounds[output], bounds[output + 1]):
            share = np.float32(1 / (bounds[output + 1] - bounds[output]))
            _add_row(sums, output % GROUP, share, source, source.rows[index])

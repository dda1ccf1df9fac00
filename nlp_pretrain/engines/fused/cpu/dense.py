"""The products that every stage makes, and the kernels of a linear layer, which is nothing more."""

import numpy as np

from ....jit.calls import deferred, listed
from ....jit.compiling import helper
from ....jit.memory import clear, load, load_number, load_within, store, store_within
from ....jit.target import LANES
from .operands import LARGEST_HALF, LEAST_STEP, dither, is_scaled, measure_row, narrow_row, step_for
from .panels import finish_panels, has_bytes, largest_square, to_panels
from .product import PANEL, Array, multiply
from .stage import BLOCK, CHUNK, Kept, Packed, Scratch
from .winograd import PARTS, ROWS, join_input_gradients, split_inputs


@helper
def list_tiles(starts: Array, packed: Packed, kept: Kept) -> int:
    most, bounds, count = ROWS if len(packed.scales) > 1 else 1, kept.bounds, 0
    for i in range(len(starts)):
        if i == 0 or i - bounds[count - 1] == most or starts[i] != starts[i - 1] + 1:
            bounds[count] = i
            count += 1
    bounds[count] = len(starts)
    entry = kept.entry
    entry[0], entry[1] = count, kept.inputs.ctypes.data
    entry[2], entry[3] = kept.gradients.ctypes.data, kept.steps.ctypes.data
    return count


@helper
def take_inputs(
    inputs: Array, starts: Array, first: int, count: int, packed: Packed, kept: Kept, scratch: Scratch
) -> None:
    """Narrow and keep a chunk's. Row i reads the inputs from `starts[i]` on."""
    block, tile = first // BLOCK, scratch.tile
    rows, scales = kept.rows[block], kept.row_scales[block]
    for t in range(first % BLOCK, first % BLOCK + count):
        a, last = starts[kept.bounds[block * BLOCK + t]], starts[kept.bounds[block * BLOCK + t + 1] - 1] + 2
        for j in range(0, tile.shape[1], LANES):
            if len(tile) == 1:
                store(tile, (0, j), load(inputs, (a, j)))
                continue
            # A short tile repeats its last input, which bears only on the rows that it lacks.
            three = load(inputs, (a, j)), load(inputs, (a + 1, j)), load(inputs, (a + 2, j))
            parts = split_inputs((*three, load(inputs, (min(a + 3, last), j)), load(inputs, (last, j))))
            for part in range(PARTS):
                store(tile, (part, j), parts[part])
        for part in range(len(tile)):
            scales[part, 0, t], scales[part, 1, t] = measure_row(tile[part], rows, packed.scales[part, 1])
        for part in range(len(tile)):
            narrow_row(tile[part], scales[part, 0, t], rows[part], t, -1)


@helper
def multiply_chunk(first: int, count: int, start: int, packed: Packed, kept: Kept, scratch: Scratch) -> None:
    """Make as many outputs from `start` on as the scratch has room for."""
    block, t, stop = first // BLOCK, first % BLOCK, start + scratch.outputs.shape[2]
    for part in range(len(packed.scales)):
        rows, steps = kept.rows[block, part, t:], kept.row_scales[block, part, 0, t:]
        panels = packed.forward[part, start // PANEL : stop // PANEL]
        multiply(rows, steps, count, rows.shape[1], panels, packed.scales[part, 0], scratch.outputs[part])


@helper
def take_gradient(t: int, dither_row: int, packed: Packed, scratch: Scratch) -> None:
    """Narrow the one in `d_tile`. It is the tile at `t` in its block."""
    tile, steps = scratch.d_tile, scratch.gradient_steps
    for part in range(len(tile)):
        steps[part, t] = measure_row(tile[part], scratch.gradients, packed.scales[part, 2])[0]
    for part in range(len(tile)):
        narrow_row(tile[part], steps[part, t], scratch.gradients[part], t % CHUNK, dither_row)


@helper
def _keep_inputs(block: int, part: int, count: int, kept: Kept, scratch: Scratch) -> None:
    """The weights' gradient sums over tiles, so they must share a step. The inputs take on the gradients' own steps."""
    rows, panels, narrowed = kept.rows[block, part], kept.inputs[block, part], scratch.narrowed[0]
    scales, gradient_steps, top = kept.row_scales[block, part], scratch.gradient_steps[part], np.float32(0)
    for t in range(count):
        # Rounding may have raised a row's largest by half its step.
        own = (scales[1, t] + scales[0, t] / np.float32(2)) * gradient_steps[t]
        top = top if own <= top or top != top else own
    room, step = LARGEST_HALF / np.sqrt(scratch.squares[part]), step_for(narrowed, top, LEAST_STEP * LEAST_STEP)
    while True:
        for t in range(count):
            # The noise goes by another stride than the gradients', so that the two are unrelated.
            factor, dither_row = scales[0, t] * gradient_steps[t] / step, scratch.seed[0] + 3 * t
            for j in range(0, rows.shape[1], LANES):
                value = load_number(rows, (t, j))
                store(narrowed, (t, j), value * factor + dither(dither_row, j) if is_scaled(rows) else value)
        to_panels(narrowed, count, panels, 0)
        norm, kept.steps[block, part] = finish_panels(panels, count), step
        if not (has_bytes(rows) and norm >= room and step < np.inf):
            return
        step *= np.float32(1.1) * norm / room


@helper
def backprop_chunk(
    first: int, count: int, starts: Array, packed: Packed, kept: Kept, scratch: Scratch, d_inputs: Array
) -> None:
    """Keep the chunk's gradients, and add what they give to `d_inputs`, unless that is empty."""
    n_wanted = count if len(d_inputs) else 0
    block, t, found = first // BLOCK, first % BLOCK, scratch.d_inputs
    for part in range(len(found)):
        rows, panels = scratch.gradients[part], kept.gradients[block, part]
        to_panels(rows, count, panels, t)
        own = largest_square(panels, t, t + count) if has_bytes(rows) else 0
        scratch.squares[part] = (scratch.squares[part] if t else 1) + own
        steps, n_terms = scratch.gradient_steps[part, t:], packed.forward.shape[1] * PANEL
        multiply(rows, steps, n_wanted, n_terms, packed.backward[part], packed.scales[part, 0], found[part])
        if t + count == BLOCK or first + count == kept.entry[0]:
            _keep_inputs(block, part, t + count, kept, scratch)
    for t in range(n_wanted):
        row, n_read = starts[kept.bounds[first + t]], kept.bounds[first + t + 1] - kept.bounds[first + t] + 2
        for j in range(0, found.shape[2], LANES):
            if len(found) == 1:
                store(d_inputs, (row, j), load(d_inputs, (row, j)) + load(found, (0, t, j)))
                continue
            parts = load(found, (0, t, j)), load(found, (1, t, j)), load(found, (2, t, j))
            rows_found = join_input_gradients((*parts, load(found, (3, t, j)), load(found, (4, t, j))))
            for k in range(PARTS):
                if k < n_read:
                    store(d_inputs, (row + k, j), load(d_inputs, (row + k, j)) + rows_found[k])


@deferred
def linear(inputs: Array, rows: Array, packed: Packed, kept: Kept, scratch: Scratch, bias: Array, out: Array) -> None:
    """`rows` is counted. `bias` has one row, or none."""
    rows = listed(rows)
    n_rows, slab = list_tiles(rows, packed, kept), scratch.outputs.shape[2]
    for first in range(0, n_rows, CHUNK):
        count = min(CHUNK, n_rows - first)
        take_inputs(inputs, rows, first, count, packed, kept, scratch)
        for start in range(0, out.shape[1], slab):
            multiply_chunk(first, count, start, packed, kept, scratch)
            for t in range(count):
                for j in range(start, min(start + slab, out.shape[1]), LANES):
                    value = load(scratch.outputs, (0, t, j - start))
                    store_within(out, (first + t, j), value + load(bias, (0, j)) if len(bias) else value)


@deferred
def backprop_linear(
    d_out: Array, rows: Array, packed: Packed, kept: Kept, scratch: Scratch, d_bias: Array, d_inputs: Array
) -> None:
    """Adds to `d_inputs`."""
    rows = listed(rows)
    clear(d_bias)
    for first in range(0, len(rows), CHUNK):
        count = min(CHUNK, len(rows) - first)
        for i in range(first, first + count):
            for j in range(0, packed.forward.shape[1] * PANEL, LANES):
                gradient = load_within(d_out, (i, j))
                if len(d_bias):
                    store(d_bias, (0, j), load(d_bias, (0, j)) + gradient)
                store(scratch.d_tile, (0, j), gradient)
            take_gradient(i % BLOCK, scratch.seed[0] + i, packed, scratch)
        backprop_chunk(first, count, rows, packed, kept, scratch, d_inputs)

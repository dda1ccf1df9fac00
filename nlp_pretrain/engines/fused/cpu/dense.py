"""The products that every stage makes, and the kernels of a linear layer, which is nothing more."""

from ....jit.compiling import helper, kernel
from ....jit.simd import clear, load, load_within, store, store_within
from ....jit.target import LANES
from .operands import dither, is_scaled, narrow_inputs, set_steps, to_panels, top_of
from .product import Array, multiply
from .stage import BLOCK, CHUNK, Kept, Packed, Scratch
from .winograd import GRADIENT_GAINS, PARTS, ROWS, join_input_gradients


@helper
def list_tiles(starts: Array, packed: Packed, kept: Kept) -> int:
    most, bounds, count = ROWS if len(packed.steps) > 1 else 1, kept.bounds, 0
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
def take_block(inputs: Array, starts: Array, first: int, count: int, kept: Kept, scratch: Scratch) -> None:
    block, bounds = first // BLOCK, kept.bounds[first : first + count + 1]
    narrow_inputs(inputs, starts, bounds, kept.steps[block, 0], scratch.inverses, scratch.inputs)
    for part in range(len(scratch.inputs)):
        to_panels(scratch.inputs, part, count, kept.inputs[block, part], 0)


@helper
def multiply_chunk(first: int, count: int, packed: Packed, kept: Kept, scratch: Scratch) -> None:
    for part in range(len(packed.steps)):
        scale = kept.steps[first // BLOCK, 0, part] * packed.steps[part]
        multiply(scratch.inputs[part], first % BLOCK, count, packed.forward[part], scale, scratch.outputs[part])


@helper
def backprop_chunk(
    first: int, count: int, starts: Array, packed: Packed, kept: Kept, scratch: Scratch, d_inputs: Array
) -> None:
    """Keep the chunk's gradients, and add what they give to `d_inputs`."""
    block, found = first // BLOCK, scratch.d_inputs
    for part in range(len(packed.steps)):
        to_panels(scratch.gradients, part, count, kept.gradients[block, part], first % BLOCK)
        scale = kept.steps[block, 1, part] * packed.steps[part]
        multiply(scratch.gradients[part], 0, count, packed.backward[part], scale, found[part])
    for t in range(count):
        row, n_read = starts[kept.bounds[first + t]], kept.bounds[first + t + 1] - kept.bounds[first + t] + 2
        for j in range(0, found.shape[2], LANES):
            if len(found) == 1:
                store(d_inputs, (row, j), load(d_inputs, (row, j)) + load(found, (0, t, j)))
                continue
            parts = load(found, (0, t, j)), load(found, (1, t, j)), load(found, (2, t, j))
            rows = join_input_gradients((*parts, load(found, (3, t, j)), load(found, (4, t, j))))
            for k in range(PARTS):
                if k < n_read:
                    store(d_inputs, (row + k, j), load(d_inputs, (row + k, j)) + rows[k])


@kernel
def linear(inputs: Array, rows: Array, packed: Packed, kept: Kept, scratch: Scratch, bias: Array, out: Array) -> None:
    """`bias` has one row, or none."""
    n_rows = list_tiles(rows, packed, kept)
    for first in range(0, n_rows, CHUNK):
        if first % BLOCK == 0:
            take_block(inputs, rows, first, min(BLOCK, n_rows - first), kept, scratch)
        count = min(CHUNK, n_rows - first)
        multiply_chunk(first, count, packed, kept, scratch)
        for t in range(count):
            for j in range(0, out.shape[1], LANES):
                value = load(scratch.outputs, (0, t, j))
                store_within(out, (first + t, j), value + load(bias, (0, j)) if len(bias) else value)


@kernel
def backprop_linear(
    d_out: Array, rows: Array, packed: Packed, kept: Kept, scratch: Scratch, d_bias: Array, d_inputs: Array
) -> None:
    """Adds to `d_inputs`."""
    operand, width = scratch.gradients, scratch.outputs.shape[2]
    clear(d_bias)
    for first in range(0, len(rows), CHUNK):
        if first % BLOCK == 0:
            top = top_of(d_out, first, min(first + BLOCK, len(rows)) if is_scaled(operand) else first)
            set_steps(operand, top, GRADIENT_GAINS, kept.steps[first // BLOCK, 1], scratch.inverses)
        count = min(CHUNK, len(rows) - first)
        for t in range(count):
            for j in range(0, width, LANES):
                gradient = load_within(d_out, (first + t, j))
                if len(d_bias):
                    store(d_bias, (0, j), load(d_bias, (0, j)) + gradient)
                store(operand, (0, t, j), gradient * scratch.inverses[0] + dither(operand, first + t, j))
        backprop_chunk(first, count, rows, packed, kept, scratch, d_inputs)

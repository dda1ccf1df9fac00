"""Quantizing and packing a matrix's weights, and computing their gradient from all shards' saved activations."""

import numpy as np

from .....jit.arrays import Floats, Ints
from .....jit.calls import recorded
from .....jit.compiling import inlined
from .....jit.memory import array_at, fill_zeros, load, load_masked, prefetch, store, store_masked
from .....jit.simd import floats, reduce_sum, uints
from .....jit.target import LANES
from .arithmetic import has_half_sums, is_integer, per_dword
from .matrix import (
    BLOCK,
    GRADIENT_PANELS_ADDRESS,
    GROUP,
    INPUT_PANELS_ADDRESS,
    MAX_GRADIENT_NORM,
    MAX_INPUT_NORM,
    N_KEPT,
    PANEL_SCALES_ADDRESS,
    WEIGHT_SCALE,
    PackedWeights,
    SavedActivations,
    Scratch,
    WeightLayout,
)
from .microkernel import PANEL, transposed_gemm
from .packing import finish_panels, pack_rows
from .prefetch import clear_prefetches, queue_prefetch
from .quantize import MIN_SCALE, NO_DITHER, max_norm_against, quantize_row, reduce_absmax, scale_for, update_absmax
from .winograd import N_POINTS, backprop_transform_weights, load_points, transform_weights

# For half sums, the largest root mean square of the weights. It leaves the other operand as many bits.
_MAX_INT8_RMS = np.float32(16)


@inlined
def _load_output_weights(layout: WeightLayout, output: int, tile: Floats) -> None:
    """Write one output's transformed weights to `tile`, of shape (points, inputs)."""
    if layout.bounds[output] == layout.bounds[output + 1]:
        fill_zeros(tile)
        return
    values = layout.values
    # An output's weights are too few for the processor to see a stream in them.
    ahead = layout.first_rows[min(layout.bounds[output] + 2, len(layout.first_rows) - 1)]
    prefetch(values[ahead : ahead + layout.rows_per_output])
    row = layout.first_rows[layout.bounds[output]]
    width = tile.shape[1] // layout.rows_per_output
    if len(tile) == 1:
        for k in range(layout.rows_per_output):
            for j in range(0, width, LANES):
                store(tile, (0, k * width + j), load_masked(values, (row + k, j)))
        return
    for j in range(0, tile.shape[1], LANES):
        window = load_masked(values, (row, j)), load_masked(values, (row + 1, j)), load_masked(values, (row + 2, j))
        points = transform_weights(window)
        for point in range(N_POINTS):
            store(tile, (point, j), points[point])


@inlined
def _choose_weight_scales(
    layout: WeightLayout, points: tuple[int, int], packed: PackedWeights, scratch: Scratch
) -> None:
    """One scale for each point's whole matrix."""
    tile = scratch.tile
    stats = scratch.weight_stats
    n_outputs = len(layout.bounds) - 1
    fill_zeros(stats)
    for output in range(n_outputs if is_integer(packed.forward) else 0):
        _load_output_weights(layout, output, tile)
        for point in range(*points):
            absmax = uints(load(stats, (point, 0, 0)))
            squares = floats(0)
            for j in range(0, tile.shape[1], LANES):
                value = load(tile, (point, j))
                absmax = update_absmax(absmax, value)
                squares += value * value
            store(stats, (point, 0, 0), floats(absmax))
            store(stats, (point, 1, 0), load(stats, (point, 1, 0)) + squares)
    for point in range(*points):
        rms = np.sqrt(reduce_sum(load(stats, (point, 1, 0))) / np.float32(n_outputs * tile.shape[1]))
        min_scale = MIN_SCALE + (rms / _MAX_INT8_RMS if has_half_sums(packed.forward) else np.float32(0))
        largest = reduce_absmax(uints(load(stats, (point, 0, 0))))
        packed.scales[point, WEIGHT_SCALE] = scale_for(packed.forward, largest, min_scale)


@inlined
def _prefetch_destinations(packed: PackedWeights, points: tuple[int, int], panel: int, row: int) -> None:
    """One row's share of the places where a panel of outputs will be packed."""
    depth = PANEL // per_dword(packed.backward)
    share = packed.forward.shape[2] // PANEL + 1
    for point in range(*points):
        prefetch(packed.forward[point, panel, row * share : (row + 1) * share])
        for other in range(row, packed.backward.shape[1], PANEL):
            prefetch(packed.backward[point, other, panel * depth : (panel + 1) * depth])


@recorded
def pack_weights(layout: WeightLayout, points: tuple[int, int], packed: PackedWeights, scratch: Scratch) -> None:
    """Quantize the current weights, pack both W.T and W, and work out the norms that they allow X and dY.

    This does so for a range of the points.
    """
    _choose_weight_scales(layout, points, packed, scratch)
    tile = scratch.tile
    unpacked = scratch.unpacked
    scales = packed.scales
    unpacked_dwords = unpacked.view(np.uint32)
    forward_dwords = packed.forward.view(np.uint32)
    n_inputs = tile.shape[1]
    n_outputs = len(layout.bounds) - 1
    for panel in range(forward_dwords.shape[1]):
        for row in range(PANEL):
            _load_output_weights(layout, panel * PANEL + row, tile)
            _prefetch_destinations(packed, points, panel, row)
            for point in range(*points):
                quantize_row(tile[point], np.float32(1) / scales[point, WEIGHT_SCALE], unpacked[point], row, NO_DITHER)
        for point in range(*points):
            pack_rows(unpacked[point], PANEL, packed.backward[point], panel * PANEL)
            for k in range(n_inputs // per_dword(unpacked)):
                for row in range(PANEL):
                    forward_dwords[point, panel, k, row] = unpacked_dwords[point, row, k]
    for point in range(*points):
        scales[point, MAX_INPUT_NORM] = max_norm_against(finish_panels(packed.forward[point], n_inputs), n_inputs)
        max_norm = max_norm_against(finish_panels(packed.backward[point], n_outputs), n_outputs)
        # A larger dY would leave X too few bits in the weight gradient.
        limit = _MAX_INT8_RMS * np.sqrt(np.float32(min(n_outputs, 128) // 2))
        scales[point, MAX_GRADIENT_NORM] = min(max_norm, limit)


@inlined
def _add_output_gradient(sums: Floats, output: int, share: float, layout: WeightLayout, row: int) -> None:
    """Add `sums[:, output]` to the store's gradient, from `row` on. A folded output's rows each get a `share` of it."""
    gradients = layout.gradients
    width = sums.shape[2] // layout.rows_per_output
    for j in range(0, gradients.shape[1], LANES):
        if len(sums) == 1:
            for k in range(layout.rows_per_output):
                gradient = load(sums, (0, output, k * width + j)) * share
                store_masked(gradients, (row + k, j), load_masked(gradients, (row + k, j)) + gradient)
        else:
            window = backprop_transform_weights(load_points(sums, output, j))
            for k in range(3):
                store_masked(gradients, (row + k, j), load_masked(gradients, (row + k, j)) + window[k])


@recorded
def add_weight_gradients(
    thread: int,
    headers: Ints,
    template: SavedActivations,
    group: int,
    sums_by_thread: Floats,
    prefetches_by_thread: Ints,
    layout: WeightLayout,
) -> None:
    """dW += dY.T @ X for one group of outputs, summed over the shards in order.

    `headers` locate the shards' saved activations, and `template` gives their types and strides.
    `sums_by_thread` is working space of shape (threads, points, GROUP, inputs), and `prefetches_by_thread` has queues.
    """
    sums = sums_by_thread[thread]
    n_points = len(sums)
    prefetches = prefetches_by_thread[thread]
    has_sums = False
    bounds = layout.bounds
    stop_output = min((group + 1) * GROUP, len(bounds) - 1)
    first_index, stop_index = bounds[group * GROUP], bounds[stop_output]
    for shard in range(len(headers)):
        header = headers[shard]
        n_tiles = header[N_KEPT]
        n_blocks = (n_tiles + BLOCK - 1) // BLOCK
        inputs = array_at(template.input_panels, header[INPUT_PANELS_ADDRESS], n_blocks)
        d_outputs = array_at(template.gradient_panels, header[GRADIENT_PANELS_ADDRESS], n_blocks)
        scales = array_at(template.panel_scales, header[PANEL_SCALES_ADDRESS], n_blocks)
        for block in range(n_blocks):
            count = min(BLOCK, n_tiles - block * BLOCK)
            for point in range(n_points):
                clear_prefetches(prefetches)
                # The next gemm's dY, and towards the end, the gradients to add to.
                following = block * n_points + point + 1
                if following < n_blocks * n_points:
                    queue_prefetch(prefetches, d_outputs[following // n_points, following % n_points, group])
                elif shard + 1 < len(headers):
                    others = array_at(template.gradient_panels, headers[shard + 1, GRADIENT_PANELS_ADDRESS], 1)
                    queue_prefetch(prefetches, others[0, 0, group])
                if shard + 1 == len(headers) and block == 0:
                    for index in range(first_index + point, stop_index, n_points):
                        row = layout.first_rows[index]
                        queue_prefetch(prefetches, layout.gradients[row : row + layout.rows_per_output])
                panel = d_outputs[block, point, group]
                transposed_gemm(
                    panel, count, inputs[block, point], scales[block, point], sums[point], has_sums, prefetches
                )
            has_sums = True
    for output in range(group * GROUP, stop_output if has_sums else 0):
        for index in range(bounds[output], bounds[output + 1]):
            share = np.float32(1 / (bounds[output + 1] - bounds[output]))
            _add_output_gradient(sums, output % GROUP, share, layout, layout.first_rows[index])

"""The steps from which a dense layer's kernels are built: Y and dX for a chunk of tiles, saving what dW needs.

Output row i reads the window of input rows that begins at `starts[i]`. A chunk is the `count` tiles from `first` on:
of all the tiles in the forward pass, and of the kept ones in the backward pass.
"""

import numpy as np

from .....jit.arrays import Floats, Ints
from .....jit.compiling import inlined
from .....jit.memory import load, store
from .....jit.target import LANES
from .arithmetic import has_half_sums, per_dword
from .matrix import (
    ABSMAX,
    BLOCK,
    CHUNK,
    GRADIENT_PANELS_ADDRESS,
    INPUT_PANELS_ADDRESS,
    MAX_GRADIENT_NORM,
    MAX_INPUT_NORM,
    N_KEPT,
    N_TILES,
    PANEL_SCALES_ADDRESS,
    SCALE,
    WEIGHT_SCALE,
    PackedWeights,
    SavedActivations,
    Scratch,
)
from .microkernel import PANEL, gemm
from .packing import finish_panels, max_squared_norm, pack_rows
from .prefetch import clear_prefetches, queue_prefetch
from .quantize import MAX_HALF_SUM, MIN_SCALE, NO_DITHER, choose_row_scale, quantize_row, scale_for
from .winograd import N_POINTS, TILE_ROWS, backprop_transform_inputs, load_points, transform_inputs


@inlined
def split_into_tiles(starts: Ints, packed: PackedWeights, saved: SavedActivations) -> int:
    """Group consecutive rows into tiles, keep them all, fill in the shard's header, and return the number of tiles."""
    max_rows = TILE_ROWS if len(packed.scales) > 1 else 1
    bounds = saved.tile_bounds
    n_tiles = 0
    for i in range(len(starts)):
        if i == 0 or i - bounds[n_tiles - 1] == max_rows or starts[i] != starts[i - 1] + 1:
            bounds[n_tiles] = i
            saved.kept_tiles[n_tiles] = n_tiles
            saved.kept_weights[n_tiles] = 1
            n_tiles += 1
    bounds[n_tiles] = len(starts)
    saved.header[N_TILES] = saved.header[N_KEPT] = n_tiles
    saved.header[INPUT_PANELS_ADDRESS] = saved.input_panels.ctypes.data
    saved.header[GRADIENT_PANELS_ADDRESS] = saved.gradient_panels.ctypes.data
    saved.header[PANEL_SCALES_ADDRESS] = saved.panel_scales.ctypes.data
    return n_tiles


@inlined
def quantize_inputs(
    inputs: Floats,
    starts: Ints,
    first: int,
    count: int,
    packed: PackedWeights,
    saved: SavedActivations,
    scratch: Scratch,
) -> None:
    """Transform and quantize a chunk's X, into the saved activations."""
    block = first // BLOCK
    tile = scratch.tile
    quantized = saved.inputs[block]
    scales = saved.input_scales[block]
    for t in range(first % BLOCK, first % BLOCK + count):
        row = starts[saved.tile_bounds[block * BLOCK + t]]
        last_row = starts[saved.tile_bounds[block * BLOCK + t + 1] - 1] + 2
        for j in range(0, tile.shape[1], LANES):
            if len(tile) == 1:
                # A window's rows are contiguous, so j runs on from one into the next.
                store(tile, (0, j), load(inputs, (row, j)))
                continue
            # A short tile repeats its last input row, which affects only the output rows that it lacks.
            points = transform_inputs(
                (
                    load(inputs, (row, j)),
                    load(inputs, (row + 1, j)),
                    load(inputs, (row + 2, j)),
                    load(inputs, (min(row + 3, last_row), j)),
                    load(inputs, (last_row, j)),
                )
            )
            for point in range(N_POINTS):
                store(tile, (point, j), points[point])
        for point in range(len(tile)):
            max_norm = packed.scales[point, MAX_INPUT_NORM]
            scales[point, SCALE, t], scales[point, ABSMAX, t] = choose_row_scale(tile[point], quantized, max_norm)
        for point in range(len(tile)):
            quantize_row(tile[point], np.float32(1) / scales[point, SCALE, t], quantized[point], t, NO_DITHER)


@inlined
def multiply_chunk(
    first: int, count: int, first_output: int, packed: PackedWeights, saved: SavedActivations, scratch: Scratch
) -> None:
    """Y = X @ W.T at each point, for as many outputs from `first_output` on as `scratch.outputs` holds."""
    block = first // BLOCK
    t = first % BLOCK
    stop = first_output + scratch.outputs.shape[2]
    for point in range(len(packed.scales)):
        rows = saved.inputs[block, point, t:]
        row_scales = saved.input_scales[block, point, SCALE, t:]
        panels = packed.forward[point, first_output // PANEL : stop // PANEL]
        weight_scale = packed.scales[point, WEIGHT_SCALE]
        gemm(rows, row_scales, count, rows.shape[1], panels, weight_scale, scratch.outputs[point], scratch.prefetches)


@inlined
def prefetch_next_chunk(first: int, saved: SavedActivations, scratch: Scratch) -> None:
    """Queue the place where `quantize_inputs` will write the chunk after this one."""
    following = first + CHUNK
    for point in range(saved.inputs.shape[1] if following < saved.header[N_TILES] else 0):
        t = following % BLOCK
        queue_prefetch(scratch.prefetches, saved.inputs[following // BLOCK, point, t : t + CHUNK])


@inlined
def quantize_gradient(t: int, dither_row: int, packed: PackedWeights, scratch: Scratch) -> None:
    """Quantize `scratch.d_tile`, which is dY for kept tile `t` of its block, into the chunk's gradients."""
    tile = scratch.d_tile
    scales = scratch.gradient_scales
    for point in range(len(tile)):
        scales[point, t] = choose_row_scale(tile[point], scratch.gradients, packed.scales[point, MAX_GRADIENT_NORM])[0]
    for point in range(len(tile)):
        quantize_row(tile[point], np.float32(1) / scales[point, t], scratch.gradients[point], t % CHUNK, dither_row)


@inlined
def _pack_input_block(block: int, point: int, count: int, saved: SavedActivations, scratch: Scratch) -> None:
    """Requantize a block's X, and pack it as the B of dW = dY.T @ X.

    That gemm sums over tiles, so they must share one scale. Row t of the quantized X is multiplied by
    input_scale[t] * gradient_scale[t] / scale, and rounded again.
    """
    tiles = saved.kept_tiles[block * BLOCK :]
    panels = saved.input_panels[block, point]
    gradient_scales = scratch.gradient_scales[point]
    unpacked = scratch.unpacked[0]
    absmax = np.float32(0)
    for t in range(count):
        # Rounding may have raised a row's largest magnitude by half its scale.
        scales = saved.input_scales[tiles[t] // BLOCK, point]
        row = tiles[t] % BLOCK
        row_absmax = (scales[ABSMAX, row] + scales[SCALE, row] / np.float32(2)) * gradient_scales[t]
        absmax = absmax if row_absmax <= absmax or absmax != absmax else row_absmax
    max_norm = MAX_HALF_SUM / np.sqrt(scratch.gradient_squared_norm[point])
    scale = scale_for(unpacked, absmax, MIN_SCALE * MIN_SCALE)
    # Try larger scales until no half sum can overflow.
    while True:
        for t in range(count):
            source, row = divmod(tiles[t], BLOCK)
            factor = saved.input_scales[source, point, SCALE, row] * gradient_scales[t] / scale
            # The dither's stride differs from that for dY, so that the two are uncorrelated.
            quantize_row(saved.inputs[source, point, row], factor, unpacked, t, scratch.dither_seed[0] + 3 * t)
        pack_rows(unpacked, count, panels, 0)
        norm = finish_panels(panels, count)
        saved.panel_scales[block, point] = scale
        if not (has_half_sums(panels) and norm >= max_norm and scale < np.inf):
            return
        scale *= np.float32(1.1) * norm / max_norm


@inlined
def backprop_chunk(
    first: int,
    count: int,
    starts: Ints,
    packed: PackedWeights,
    saved: SavedActivations,
    scratch: Scratch,
    d_inputs: Floats,
) -> None:
    """Save a chunk's quantized dY for the weight gradient, and add dY @ W to `d_inputs`, unless that is empty."""
    n_wanted = count if len(d_inputs) else 0
    block = first // BLOCK
    offset = first % BLOCK
    d_points = scratch.d_inputs
    ends_block = offset + count == BLOCK or first + count == saved.header[N_KEPT]
    n_outputs = packed.forward.shape[1] * PANEL
    for point in range(len(d_points)):
        rows = scratch.gradients[point]
        panels = saved.gradient_panels[block, point]
        clear_prefetches(scratch.prefetches)
        for group in range(len(panels)):
            pack = per_dword(rows)
            queue_prefetch(scratch.prefetches, panels[group, offset // pack : (offset + count) // pack])
        if ends_block:
            queue_prefetch(scratch.prefetches, saved.input_panels[block, point])
        row_scales = scratch.gradient_scales[point, offset:]
        weight_scale = packed.scales[point, WEIGHT_SCALE]
        weights = packed.backward[point]
        gemm(rows, row_scales, n_wanted, n_outputs, weights, weight_scale, d_points[point], scratch.prefetches)
        pack_rows(rows, count, panels, offset)
        squared_norm = max_squared_norm(panels, offset, offset + count) if has_half_sums(rows) else 0
        scratch.gradient_squared_norm[point] = (scratch.gradient_squared_norm[point] if offset else 1) + squared_norm
        if ends_block:
            _pack_input_block(block, point, offset + count, saved, scratch)
    for t in range(n_wanted):
        tile = saved.kept_tiles[first + t]
        row = starts[saved.tile_bounds[tile]]
        n_input_rows = saved.tile_bounds[tile + 1] - saved.tile_bounds[tile] + 2
        for j in range(0, d_points.shape[2], LANES):
            if len(d_points) == 1:
                store(d_inputs, (row, j), load(d_inputs, (row, j)) + load(d_points, (0, t, j)))
                continue
            d_rows = backprop_transform_inputs(load_points(d_points, t, j))
            for k in range(N_POINTS):
                if k < n_input_rows:
                    store(d_inputs, (row + k, j), load(d_inputs, (row + k, j)) + d_rows[k])

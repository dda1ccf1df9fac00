"""The buffers of one weight matrix: its packed copies, and each shard's saved activations and scratch space.

A shard takes its rows in *tiles*: of up to three rows with Winograd's method, and otherwise of one. Without Winograd's
method there is also just one point. Tiles are multiplied in *chunks* that stay in the cache, and their operands are
saved in *blocks*. The weight gradient is left for a later phase, in which threads divide the matrix into *groups* of
outputs, so that no thread needs a whole gradient of its own.

Widths are padded with zeros to a multiple of `PANEL`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .....jit.arrays import Floats, Ints, aligned_zeros, round_up
from .....jit.target import LANES
from .arithmetic import HAS_ZERO_POINT, values_per_dword
from .microkernel import K_BLOCK, PANEL, Operand
from .prefetch import new_prefetch_queue
from .winograd import N_POINTS, TILE_ROWS

# In tiles.
CHUNK = 48
BLOCK = 192
# In outputs.
GROUP = 48
# The formats of a gemm's A and B.
OPERAND_TYPES: dict[str, tuple[DTypeLike, DTypeLike]] = {
    "fp32": (np.float32, np.float32),
    "bf16": (np.uint16, np.uint16),
    "int16": (np.int16, np.int16),
    "int8": (np.uint8 if HAS_ZERO_POINT else np.int8, np.int8),
}
# The columns of `PackedWeights.scales`.
WEIGHT_SCALE, MAX_INPUT_NORM, MAX_GRADIENT_NORM = range(3)
# The rows of `SavedActivations.input_scales`.
SCALE, ABSMAX = range(2)
# The entries of `SavedActivations.header`. It is padded to a cache line.
N_TILES, N_KEPT, INPUT_PANELS_ADDRESS, GRADIENT_PANELS_ADDRESS, PANEL_SCALES_ADDRESS = range(5)
_HEADER_SIZE = 8


class WeightLayout(NamedTuple):
    """Where a matrix's weights and their gradients are in the parameter store, both viewed as (rows, row width).

    An output's weights are `rows_per_output` consecutive rows, one for each position of a window. Those of output i
    start at each of `first_rows[bounds[i] : bounds[i + 1]]`: nowhere for padding, and in several places if folded.
    """

    values: Floats
    gradients: Floats
    rows_per_output: int
    bounds: Ints
    first_rows: Ints


class PackedWeights(NamedTuple):
    # For each point, the panels of W.T and of W.
    forward: Operand
    backward: Operand
    # (points, 3)
    scales: Floats


class SavedActivations(NamedTuple):
    """What one shard saves for the weight gradient."""

    # The first row of each tile, followed by the number of rows.
    tile_bounds: Ints
    # The `N_KEPT` tiles that the backward pass takes, and the factor of each one's gradient. See sampling.py.
    kept_tiles: Ints
    kept_weights: Floats
    # From the forward pass: quantized X, (blocks, points, BLOCK, inputs), and its scales, (blocks, points, 2, BLOCK).
    inputs: Operand
    input_scales: Floats
    # By block of kept tiles, and point: the panels of X, those of dY by group, and the scale of their product.
    input_panels: Operand
    gradient_panels: Operand
    panel_scales: Floats
    # This shard's row of `PackedMatrix.headers`.
    header: Ints


class Scratch(NamedTuple):
    """One thread's working space. From `tile` on, all but `d_maxout` have the points as their first axis."""

    dither_seed: Ints
    prefetches: Ints
    # Before quantization: one tile's inputs or one output's weights, and one tile's gradient.
    tile: Floats
    d_tile: Floats
    # For each row of a tile, the gradient of a maxout's output.
    d_maxout: Floats
    # Quantized rows of a B operand, before they are packed.
    unpacked: Operand
    # By lane, the weights' largest magnitude and their sum of squares.
    weight_stats: Floats
    # For a chunk: `output_step` columns of Y, quantized dY, and dX.
    outputs: Floats
    gradients: Operand
    d_inputs: Floats
    # For a block: the scales of dY's rows, and a bound on its columns' squared norms.
    gradient_scales: Floats
    gradient_squared_norm: Floats


class GemmBuffers(NamedTuple):
    """All that one shard needs to multiply by one matrix."""

    packed: PackedWeights
    saved: SavedActivations
    scratch: Scratch


class PackedMatrix:
    def __init__(
        self, layout: WeightLayout, *, precision: str, n_shards: int, output_step: int, use_winograd: bool
    ) -> None:
        """The forward pass computes `output_step` outputs at a time."""
        self.layout = layout
        self.output_step = output_step
        self._a_type, self._b_type = OPERAND_TYPES[precision]
        n_points = N_POINTS if use_winograd else 1
        n_inputs = round_up(layout.values.shape[1], PANEL) * (1 if use_winograd else layout.rows_per_output)
        n_outputs = len(layout.bounds) - 1
        self.shape = n_points, n_inputs, n_outputs
        self.size = n_points * n_inputs * n_outputs
        self.n_unpadded_outputs = int(np.count_nonzero(np.diff(layout.bounds)))
        self.n_groups = round_up(n_outputs, GROUP) // GROUP
        self.packed = PackedWeights(
            forward=self._new_panels((n_points,), k_size=n_inputs, n_columns=n_outputs),
            backward=self._new_panels((n_points,), k_size=n_outputs, n_columns=n_inputs),
            scales=aligned_zeros((n_points, 3)),
        )
        # The weight gradient's recorded calls find each shard's saved activations through these.
        self.headers = aligned_zeros((n_shards, _HEADER_SIZE), np.int64)

    def new_saved(self, shard: int, n_rows: int) -> SavedActivations:
        n_points, n_inputs, _ = self.shape
        n_blocks = n_rows // BLOCK + 1
        pack = values_per_dword(self._a_type)
        return SavedActivations(
            tile_bounds=aligned_zeros(n_blocks * BLOCK, np.int64),
            kept_tiles=aligned_zeros(n_blocks * BLOCK, np.int64),
            kept_weights=aligned_zeros(n_blocks * BLOCK),
            inputs=aligned_zeros((n_blocks, n_points, BLOCK, n_inputs), self._a_type),
            input_scales=aligned_zeros((n_blocks, n_points, 2, BLOCK)),
            input_panels=self._new_panels((n_blocks, n_points), k_size=BLOCK, n_columns=n_inputs),
            gradient_panels=aligned_zeros(
                (n_blocks, n_points, self.n_groups, BLOCK // pack, GROUP * pack), self._a_type
            ),
            panel_scales=aligned_zeros((n_blocks, n_points)),
            header=self.headers[shard],
        )

    def new_scratch(self, dither_seed: Ints) -> Scratch:
        n_points, n_inputs, n_outputs = self.shape
        gradient_width = round_up(self.n_groups * GROUP, PANEL)
        return Scratch(
            dither_seed=dither_seed,
            prefetches=new_prefetch_queue(),
            tile=aligned_zeros((n_points, n_inputs)),
            d_tile=aligned_zeros((n_points, gradient_width)),
            d_maxout=aligned_zeros((TILE_ROWS, n_outputs)),
            unpacked=aligned_zeros((n_points, BLOCK, n_inputs), self._b_type),
            weight_stats=aligned_zeros((n_points, 2, LANES)),
            outputs=aligned_zeros((n_points, CHUNK, self.output_step)),
            gradients=aligned_zeros((n_points, CHUNK, gradient_width), self._a_type),
            d_inputs=aligned_zeros((n_points, CHUNK, n_inputs)),
            gradient_scales=aligned_zeros((n_points, BLOCK)),
            gradient_squared_norm=aligned_zeros(n_points),
        )

    def _new_panels(self, leading: tuple[int, ...], *, k_size: int, n_columns: int) -> Operand:
        pack = values_per_dword(self._b_type)
        n_corrections = round_up(k_size, K_BLOCK) // K_BLOCK
        return aligned_zeros((*leading, n_columns // PANEL, k_size // pack + n_corrections, PANEL * pack), self._b_type)

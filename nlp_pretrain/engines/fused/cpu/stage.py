"""One weight matrix's packed copies, and what each shard keeps so that its gradient can be made afterwards.

A shard takes its rows in tiles (of up to three under Winograd's method, and otherwise of one), and the tiles in
chunks that stay in the cache. It keeps their operands in blocks, and leaves the weights' gradient for a second phase,
in which threads divide the matrix rather than the rows. So no thread makes a whole set of gradients.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ....jit.target import LANES
from ...parameters import aligned_zeros
from .product import PANEL, RUN, Array
from .winograd import PARTS, ROWS

BLOCK, CHUNK = 192, 48
# The rows of a weight gradient that are made together.
GROUP = 48
# Of a product's first operand, and of its second.
OPERAND_TYPES: dict[str, tuple[Any, Any]] = {
    "fp32": (np.float32, np.float32),
    "bf16": (np.uint16, np.uint16),
    "int16": (np.int16, np.int16),
    "int8": (np.uint8, np.int8),
}


def padded(width: int, unit: int = PANEL) -> int:
    return -(-width // unit) * unit


def zeros(dtype: Any, *shape: int) -> Array:
    """Pages that are never written take no memory, so room to spare is free."""
    return aligned_zeros(int(np.prod(shape)), dtype).reshape(shape)


class Source(NamedTuple):
    """Where a stage's weights and their gradients are in the store. An output's weights are `size` rows together.

    Output i's start at each of `rows[bounds[i] : bounds[i + 1]]`: nowhere for padding, and twice or more if folded.
    """

    values: Array
    gradients: Array
    size: int
    bounds: Array
    rows: Array


class Packed(NamedTuple):
    """For each part: the panels for the forward product, and those for the backward one."""

    forward: Array
    backward: Array
    # The step, and the room that is left for inputs and for gradients.
    scales: Array


class Kept(NamedTuple):
    # Where each tile starts among the rows.
    bounds: Array
    # The rest is by block and part. From the forward pass: the narrowed inputs, and each one's step and largest value.
    rows: Array
    row_scales: Array
    # From the backward pass: the panels of both operands, and their product's step.
    inputs: Array
    gradients: Array
    steps: Array
    # This shard's row of the stage's `register`.
    entry: Array


class Scratch(NamedTuple):
    """All but `seed` and `d_best` are by part."""

    # For the dither.
    seed: Array
    # One tile's inputs or one output's weights, and one tile's gradient, before they are narrowed.
    tile: Array
    d_tile: Array
    # The gradient of a tile's rows before the layer norm.
    d_best: Array
    # A second operand's rows, on their way into panels.
    narrowed: Array
    # The weights' largest values and their squares, by lane.
    tallies: Array
    # A chunk's: a slab of its outputs, and its gradients.
    outputs: Array
    gradients: Array
    d_inputs: Array
    # A block's gradients' steps, and a bound on their columns' squared norms.
    gradient_steps: Array
    squares: Array


class Stage:
    def __init__(self, source: Source, is_winograd: bool, slab: int, precision: str, n_shards: int) -> None:
        """The forward pass makes `slab` outputs at a time."""
        self.source, (self._first, self._second) = source, OPERAND_TYPES[precision]
        self.n_real_outputs = int(np.count_nonzero(np.diff(source.bounds)))
        self.shape = parts, n_inputs, n_outputs = (
            PARTS if is_winograd else 1,
            padded(source.values.shape[1]) * (1 if is_winograd else source.size),
            len(source.bounds) - 1,
        )
        self.size = parts * n_inputs * n_outputs
        self.slab, self.n_groups = slab, padded(n_outputs, GROUP) // GROUP
        forward, backward = self._panels(n_inputs, n_outputs, parts), self._panels(n_outputs, n_inputs, parts)
        self.packed = Packed(forward, backward, zeros(np.float32, parts, 3))
        # For each shard: its number of tiles, and the addresses of its kept inputs, gradients and steps.
        self.register = zeros(np.int64, n_shards, 8)

    def new_kept(self, shard: int, n_rows: int) -> Kept:
        (parts, n_inputs, _), blocks, size = self.shape, n_rows // BLOCK + 1, _per_word(self._first)
        return Kept(
            zeros(np.int64, blocks * BLOCK),
            zeros(self._first, blocks, parts, BLOCK, n_inputs),
            zeros(np.float32, blocks, parts, 2, BLOCK),
            self._panels(BLOCK, n_inputs, blocks, parts),
            zeros(self._first, blocks, parts, self.n_groups, BLOCK // size, GROUP * size),
            zeros(np.float32, blocks, parts),
            self.register[shard],
        )

    def new_scratch(self, seed: Array) -> Scratch:
        parts, n_inputs, n_outputs = self.shape
        floats, n_gradients = partial(zeros, np.float32, parts), padded(self.n_groups * GROUP)
        return Scratch(
            seed=seed,
            tile=floats(n_inputs),
            d_tile=floats(n_gradients),
            d_best=zeros(np.float32, ROWS, n_outputs),
            narrowed=zeros(self._second, parts, BLOCK, n_inputs),
            tallies=floats(2, LANES),
            outputs=floats(CHUNK, self.slab),
            gradients=zeros(self._first, parts, CHUNK, n_gradients),
            d_inputs=floats(CHUNK, n_inputs),
            gradient_steps=floats(BLOCK),
            squares=floats(),
        )

    def _panels(self, n_terms: int, n_columns: int, *more: int) -> Array:
        size, n_runs = _per_word(self._second), padded(n_terms, RUN) // RUN
        return zeros(self._second, *more, n_columns // PANEL, n_terms // size + n_runs, PANEL * size)


def _per_word(dtype: Any) -> int:
    return 4 // int(np.dtype(dtype).itemsize)

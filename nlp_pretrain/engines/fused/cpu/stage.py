"""One weight matrix's packed copies, and what each shard keeps so that its gradient can be made afterwards.

A shard takes its rows in tiles (of up to three under Winograd's method, and otherwise of one), the tiles in blocks
that share a step, and a block in chunks that stay in the cache. It leaves the weights' gradient for a second phase,
in which threads divide the matrix rather than the rows. So no thread makes a whole set of gradients.
"""

from typing import Any, NamedTuple

import numpy as np

from ...parameters import aligned_zeros
from .product import PANEL, Array
from .winograd import PARTS, ROWS

BLOCK, CHUNK = 96, 48
# The rows of a weight gradient that are made together.
GROUP = 48
OPERAND_TYPES = {"fp32": np.float32, "int16": np.int16, "bf16": np.uint16}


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
    """For each part: the panels for the forward product, those for the backward one, and the step."""

    forward: Array
    backward: Array
    steps: Array


class Kept(NamedTuple):
    # Where each tile starts among the rows.
    bounds: Array
    # By block and part: the panels of both operands, and their steps.
    inputs: Array
    gradients: Array
    steps: Array
    # This shard's row of the stage's `register`.
    entry: Array


class Scratch(NamedTuple):
    inputs: Array
    outputs: Array
    gradients: Array
    d_inputs: Array
    # Room for a block's rows' gradient before the layer norm.
    d_best: Array
    inverses: Array


class Stage:
    def __init__(self, source: Source, is_winograd: bool, precision: str, n_shards: int) -> None:
        self.source, self._dtype = source, OPERAND_TYPES[precision]
        self._pair = pair = 4 // np.dtype(self._dtype).itemsize
        self.n_real_outputs = int(np.count_nonzero(np.diff(source.bounds)))
        self.shape = parts, n_inputs, n_outputs = (
            PARTS if is_winograd else 1,
            padded(source.values.shape[1]) * (1 if is_winograd else source.size),
            len(source.bounds) - 1,
        )
        self.n_groups = padded(n_outputs, GROUP) // GROUP
        self.packed = Packed(
            zeros(self._dtype, parts, n_outputs // PANEL, n_inputs // pair, PANEL * pair),
            zeros(self._dtype, parts, n_inputs // PANEL, n_outputs // pair, PANEL * pair),
            zeros(np.float32, parts),
        )
        # For each shard: its number of tiles, and the addresses of its kept inputs, gradients and steps.
        self.register = zeros(np.int64, n_shards, 8)
        self._kept: dict[int, Kept] = {}

    def kept(self, shard: int, n_rows: int) -> Kept:
        if shard not in self._kept or len(self._kept[shard].bounds) <= n_rows:
            (parts, n_inputs, _), pair, blocks = self.shape, self._pair, (n_rows + n_rows // 4) // BLOCK + 1
            self._kept[shard] = Kept(
                zeros(np.int64, blocks * BLOCK),
                zeros(self._dtype, blocks, parts, n_inputs // PANEL, BLOCK // pair, PANEL * pair),
                zeros(self._dtype, blocks, parts, self.n_groups, BLOCK // pair, GROUP * pair),
                zeros(np.float32, blocks, 2, parts),
                self.register[shard],
            )
        return self._kept[shard]

    def new_scratch(self) -> Scratch:
        parts, n_inputs, n_outputs = self.shape
        return Scratch(
            zeros(self._dtype, parts, BLOCK, n_inputs),
            zeros(np.float32, parts, CHUNK, n_outputs),
            zeros(self._dtype, parts, CHUNK, self.n_groups * GROUP),
            zeros(np.float32, parts, GROUP, n_inputs),
            zeros(np.float32, ROWS * BLOCK * n_outputs),
            zeros(np.float32, parts),
        )

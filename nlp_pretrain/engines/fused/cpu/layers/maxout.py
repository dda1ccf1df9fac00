"""A maxout block, in one kernel each way. For a window X of input rows, and its middle row x:

    out = dropout(G * normalize(max over pieces of (X @ W.T + b)) + shift) [+ x]

A mish block has one piece, and applies its activation before the layer norm.
The backward kernel leaves the gradient of W for a later phase, and saves what that needs.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .....jit.arrays import Floats, Ints, round_up
from .....jit.calls import recorded
from .....jit.compiling import inlined
from .....jit.memory import fill_zeros, load, store
from .....jit.simd import floats, reduce_sum, uints, where
from .....jit.target import LANES
from ...dropout import RowDropout, no_dropout
from ...network import Backprop
from ...specs import MaxoutBlock
from ..gemm.activations import backprop_chunk, multiply_chunk, quantize_gradient, quantize_inputs, split_into_tiles
from ..gemm.matrix import BLOCK, CHUNK, N_TILES, GemmBuffers, PackedMatrix
from ..gemm.microkernel import PANEL
from ..gemm.quantize import NO_DITHER
from ..gemm.winograd import N_POINTS, TILE_ROWS, backprop_transform_outputs, load_points, transform_outputs
from ..packer import Packed, PackedVectors, Packer
from ..rows import dropout_mask, dropout_state
from ..shards import Shard
from ..softmax import exp

# As in Thinc's LayerNorm.
_NORM_EPSILON = np.float32(1e-8)
# A block's `vectors` have a row for each piece's bias, and then these: the layer norm's G and b, and a mask that is 1
# for a real unit and 0 for padding. They are given as offsets from the number of pieces.
_GAIN, _SHIFT, _IS_UNIT = range(3)
_N_NORM_ROWS = 3
_NO_WINDOW = -1
_NO_TOKENS = np.zeros(0, np.int64)


class MaxoutState(NamedTuple):
    """What the backward pass needs of the forward pass, for each row."""

    # (rows, width): the index of each unit's largest piece.
    winners: NDArray[np.uint8]
    # The maxout's output, which is then normalized in place.
    normalized: Floats
    inverse_std: Floats


class _Arguments(NamedTuple):
    """Those that the forward and the backward kernel share."""

    # Output row i reads the window of input rows that begins at `starts[i]`.
    starts: Ints
    # The window's radius, which is also the residual's offset in it, or `_NO_WINDOW`.
    radius: int
    vectors: Floats
    n_units: int
    # `dropout.rows` is length-prefixed, so `dropout.rows[0]` is the number of output rows.
    dropout: RowDropout
    state: MaxoutState
    # For each input row its token, or -1 for a row of zeros. Empty if there are no such rows.
    tokens: Ints
    # (rows, width): the derivative of a mish block's activation. Empty for a maxout.
    slopes: Floats


class PackedMaxout:
    """A block whose input is one row or, with a `radius`, a window with a residual connection."""

    def __init__(
        self, packer: Packer, block: MaxoutBlock, *, radius: int | None = None, use_winograd: bool = False
    ) -> None:
        self._packer = packer
        self._block = block
        self._radius = _NO_WINDOW if radius is None else radius
        window = 1 if radius is None else 2 * radius + 1
        row_width = block.maxout.get_dim("nI") // window
        self._matrix = pack_matrix(packer, block, row_width, range(window), use_winograd=use_winograd)
        self._vectors = pack_vectors(packer, block)
        self.packed: list[Packed] = [self._matrix, self._vectors]

    def forward(
        self,
        shard: Shard,
        inputs: Floats,
        *,
        rows: Ints,
        starts: Ints,
        tokens: Ints = _NO_TOKENS,
        has_dropout: bool = True,
    ) -> tuple[Floats, Backprop]:
        """Record the forward pass. `rows` is length-prefixed, and output row i reads the window at `inputs[starts[i]]`.

        The output is (len(rows) - 1, units rounded up to `PANEL`). The backward pass overwrites `inputs` with dX,
        and dW uses the saved, quantized X.
        """
        block = self._block
        max_rows = len(rows) - 1
        buffers = self._packer.gemm_buffers(self._matrix, shard.index, max_rows)
        outputs, state = allocate_outputs(shard, block, max_rows)
        arguments = _Arguments(
            starts=starts,
            radius=self._radius,
            vectors=self._vectors.values,
            n_units=block.n_units,
            dropout=shard.dropout.for_rows(block.dropout, rows) if has_dropout else no_dropout(rows),
            state=state,
            tokens=tokens,
            slopes=shard.buffers.get((block.maxout.id, "slopes"), outputs.shape) if block.is_mish else outputs[:0],
        )
        shard.record(_maxout(inputs, arguments, buffers, outputs))

        def backprop(d_outputs: Floats) -> Floats:
            shard.record(_backprop_maxout(d_outputs, arguments, buffers, self._vectors.gradients[shard.index], inputs))
            return inputs

        return outputs, backprop


@inlined
def piece_column(first_unit: int, piece: int, n_pieces: int) -> int:
    """The first column of the gemm's output that holds this piece of the `LANES` units from `first_unit` on.

    Thinc orders columns by (unit, piece). Here they are by (vector of units, piece, lane), so a piece is one load.
    """
    return first_unit * n_pieces + piece * LANES


def piece_columns(n_units: int, n_pieces: int) -> Ints:
    """The gemm's column for each of Thinc's."""
    units = np.arange(n_units)[:, None]
    lanes = units % LANES
    return (piece_column(units - lanes, np.arange(n_pieces), n_pieces) + lanes).ravel()


def pack_matrix(
    packer: Packer, block: MaxoutBlock, row_width: int, positions: range, *, use_winograd: bool = False
) -> PackedMatrix:
    """The block's input is several rows of `row_width` side by side. This is the part of W for those at `positions`."""
    columns = piece_columns(block.n_units, block.n_pieces)
    n_positions = block.maxout.get_dim("nI") // row_width
    return packer.matrix(
        block.maxout,
        row_width=row_width,
        first_rows=np.arange(len(columns)) * n_positions + positions.start,
        columns=columns,
        rows_per_output=len(positions),
        n_pieces=block.n_pieces,
        use_winograd=use_winograd,
    )


def pack_vectors(packer: Packer, block: MaxoutBlock) -> PackedVectors:
    n_pieces = block.n_pieces
    width = round_up(block.n_units, PANEL)
    units = np.arange(block.n_units)
    sources = [
        packer.store_indices(node, key) for node, key in [(block.maxout, "b"), (block.norm, "G"), (block.norm, "b")]
    ]
    destinations = [
        (units[:, None] + width * np.arange(n_pieces)).ravel(),
        units + width * (n_pieces + _GAIN),
        units + width * (n_pieces + _SHIFT),
    ]
    vectors = packer.vectors(
        (n_pieces + _N_NORM_ROWS, width), sources=np.concatenate(sources), destinations=np.concatenate(destinations)
    )
    vectors.values[n_pieces + _IS_UNIT, units] = 1
    return vectors


def allocate_outputs(shard: Shard, block: MaxoutBlock, max_rows: int) -> tuple[Floats, MaxoutState]:
    name = block.maxout.id
    width = round_up(block.n_units, PANEL)
    # A short tile at the end still writes a whole tile's rows.
    shape = max_rows + TILE_ROWS, width
    state = MaxoutState(
        winners=shard.buffers.get((name, "winners"), shape, np.uint8),
        normalized=shard.buffers.get((name, "normalized"), shape),
        inverse_std=shard.buffers.get((name, "inverse_std"), (max_rows,)),
    )
    return shard.buffers.get((name, "outputs"), (max_rows, width)), state


@inlined
def count_pieces(vectors: Floats) -> int:
    return len(vectors) - _N_NORM_ROWS


@recorded
def _maxout(inputs: Floats, arguments: _Arguments, buffers: GemmBuffers, out: Floats) -> None:
    """The forward pass, `CHUNK` tiles at a time. gemm/matrix.py defines tiles, chunks and points.

    It quantizes X, runs the gemm and the max for each `PANEL` of units, and then does each row's layer norm, dropout
    and residual.
    """
    starts, radius, vectors, n_units, dropout, state, tokens, slopes = arguments
    packed, saved, scratch = buffers
    starts = starts[: dropout.rows[0]]
    n_tiles = split_into_tiles(starts, packed, saved)
    bounds = saved.tile_bounds
    for first in range(0, n_tiles, CHUNK):
        count = min(CHUNK, n_tiles - first)
        quantize_inputs(inputs, starts, first, count, packed, saved, scratch)
        for unit in range(0, vectors.shape[1], PANEL):
            multiply_chunk(first, count, piece_column(unit, 0, count_pieces(vectors)), packed, saved, scratch)
            for t in range(count):
                max_over_pieces(scratch.outputs, t, unit, vectors, state.normalized, state.winners, bounds[first + t])
        for i in range(bounds[first], bounds[first + count]):
            if _reads_only_padding(tokens, starts[i], radius):
                _max_over_biases(vectors, state.normalized, state.winners, i)
            if len(slopes):
                _mish(i, state.normalized, slopes)
            layer_norm(i, vectors, n_units, dropout, state, out)
            for j in range(0, out.shape[1] if radius >= 0 else 0, LANES):
                store(out, (i, j), load(out, (i, j)) + load(inputs, (starts[i] + radius, j)))


@recorded
def _backprop_maxout(
    d_out: Floats, arguments: _Arguments, buffers: GemmBuffers, d_vectors: Floats, d_inputs: Floats
) -> None:
    """Sets `d_vectors` and `d_inputs`."""
    starts, radius, vectors, n_units, dropout, state, tokens, slopes = arguments
    packed, saved, scratch = buffers
    n_tiles = saved.header[N_TILES]
    bounds = saved.tile_bounds
    fill_zeros(d_vectors)
    fill_zeros(d_inputs[: starts[dropout.rows[0] - 1] + max(1, 2 * radius + 1)])
    for first in range(0, n_tiles, CHUNK):
        count = min(CHUNK, n_tiles - first)
        for t in range(first, first + count):
            for i in range(bounds[t], bounds[t + 1]):
                d_max = scratch.d_maxout[i - bounds[t]]
                backprop_layer_norm(i, d_out, vectors, n_units, dropout, state, d_vectors, d_max)
                for j in range(0, slopes.shape[1] if len(slopes) else 0, LANES):
                    store(d_max, (j,), load(d_max, (j,)) * load(slopes, (i, j)))
                if _reads_only_padding(tokens, starts[i], radius):
                    _backprop_max_over_biases(i, state.winners, d_max, d_vectors)
                for j in range(0, d_out.shape[1] if radius >= 0 else 0, LANES):
                    row = starts[i] + radius
                    store(d_inputs, (row, j), load(d_inputs, (row, j)) + load(d_out, (i, j)))
            n_rows = bounds[t + 1] - bounds[t]
            _backprop_max_over_pieces(bounds[t], n_rows, state.winners, scratch.d_maxout, scratch.d_tile, d_vectors)
            quantize_gradient(t % BLOCK, NO_DITHER, packed, scratch)
        backprop_chunk(first, count, starts, packed, saved, scratch, d_inputs)


@inlined
def max_over_pieces(
    products: Floats, t: int, first_unit: int, vectors: Floats, out: Floats, winners: NDArray[np.uint8], row: int
) -> None:
    """Add the biases to tile t of `products`, and write each unit's largest piece and its index, from `row` on.

    `products` has shape (points, tiles, pieces * PANEL), for the `PANEL` units from `first_unit` on. With Winograd's
    method three rows are written, even for a short tile.
    """
    n_pieces = count_pieces(vectors)
    for j in range(first_unit, first_unit + PANEL, LANES):
        max0 = max1 = max2 = floats(0)
        winner0 = winner1 = winner2 = uints(0)
        for piece in range(n_pieces):
            column = piece_column(j - first_unit, piece, n_pieces)
            bias = load(vectors, (piece, j))
            y0 = y1 = y2 = load(products, (0, t, column))
            if len(products) > 1:
                y0, y1, y2 = transform_outputs(load_points(products, t, column))
            y0, y1, y2 = y0 + bias, y1 + bias, y2 + bias
            if piece == 0:
                max0, max1, max2 = y0, y1, y2
            else:
                winner0 = where(y0 > max0, piece, winner0)
                winner1 = where(y1 > max1, piece, winner1)
                winner2 = where(y2 > max2, piece, winner2)
                max0 = where(y0 > max0, y0, max0)
                max1 = where(y1 > max1, y1, max1)
                max2 = where(y2 > max2, y2, max2)
        tile_maxima = max0, max1, max2
        tile_winners = winner0, winner1, winner2
        for k in range(TILE_ROWS):
            if k == 0 or len(products) > 1:
                store(out, (row + k, j), tile_maxima[k])
                store(winners, (row + k, j), tile_winners[k])


@inlined
def _backprop_max_over_pieces(
    row: int, n_rows: int, winners: NDArray[np.uint8], d_max: Floats, d_tile: Floats, d_vectors: Floats
) -> None:
    """Route a tile's gradient to the winning pieces: write it to `d_tile`, by point, and add it to the biases'."""
    n_pieces = count_pieces(d_vectors)
    for j in range(0, d_vectors.shape[1], LANES):
        d0 = load(d_max, (0, j))
        d1 = load(d_max, (1, j)) if n_rows > 1 else floats(0)
        d2 = load(d_max, (2, j)) if n_rows > 2 else floats(0)
        winner0 = load(winners, (row, j))
        winner1 = load(winners, (row + 1, j))
        winner2 = load(winners, (row + 2, j))
        for piece in range(n_pieces):
            column = piece_column(j, piece, n_pieces)
            d_bias = where(winner0 == piece, d0, 0)
            if len(d_tile) == 1:
                store(d_tile, (0, column), d_bias)
            else:
                d_rows = d_bias, where(winner1 == piece, d1, 0), where(winner2 == piece, d2, 0)
                d_points = backprop_transform_outputs(d_rows)
                for point in range(N_POINTS):
                    store(d_tile, (point, column), d_points[point])
                # Column 1 of Winograd's output transform is all ones, so this point is the sum of the three rows.
                d_bias = d_points[1]
            store(d_vectors, (piece, j), load(d_vectors, (piece, j)) + d_bias)


@inlined
def _mish(i: int, values: Floats, slopes: Floats) -> None:
    """For row i, in place: x * tanh(softplus(x)), where that tanh is n / (n + 2) for n = e^x * (e^x + 2)."""
    for j in range(0, values.shape[1], LANES):
        x = load(values, (i, j))
        # Beyond these, the tanh is 1 or 0 in fp32.
        e = exp(where(x > 20, 20, where(floats(-60) > x, -60, x)))
        n = e * (e + 2)
        tanh = n / (n + 2)
        store(values, (i, j), x * tanh)
        store(slopes, (i, j), tanh + x * (1 - tanh * tanh) * e / (e + 1))


@inlined
def _reads_only_padding(tokens: Ints, start: int, radius: int) -> bool:
    """Whether a window is all zeros, so that its product is the bias alone.

    The forward kernel overwrites such a row's result with the largest bias. The backward kernel adds its gradient to
    the biases', and zeroes its dY. The bias starts at zero, where the layer norm would magnify any rounding error in
    the output, and gives a gradient so large that it would leave the other rows of dY no precision.
    """
    count = 0
    for row in range(start, min(start + 2 * radius + 1, len(tokens))):
        count += tokens[row] < 0
    return count == 2 * radius + 1


@inlined
def _max_over_biases(vectors: Floats, out: Floats, winners: NDArray[np.uint8], row: int) -> None:
    for j in range(0, vectors.shape[1], LANES):
        largest = load(vectors, (0, j))
        winner = uints(0)
        for piece in range(1, count_pieces(vectors)):
            bias = load(vectors, (piece, j))
            winner = where(bias > largest, piece, winner)
            largest = where(bias > largest, bias, largest)
        store(out, (row, j), largest)
        store(winners, (row, j), winner)


@inlined
def _backprop_max_over_biases(row: int, winners: NDArray[np.uint8], d_max: Floats, d_vectors: Floats) -> None:
    """Move a row's gradient to the winning biases, and leave zeros in `d_max`."""
    for j in range(0, d_vectors.shape[1], LANES):
        for piece in range(count_pieces(d_vectors)):
            gradient = where(load(winners, (row, j)) == piece, load(d_max, (j,)), 0)
            store(d_vectors, (piece, j), load(d_vectors, (piece, j)) + gradient)
        store(d_max, (j,), floats(0))


@inlined
def layer_norm(i: int, vectors: Floats, n_units: int, dropout: RowDropout, state: MaxoutState, out: Floats) -> None:
    """For row i: n = (x - mean(x)) / sqrt(var(x) + eps) in place, and out = dropout(G * n + shift)."""
    normalized = state.normalized
    n_pieces = count_pieces(vectors)
    width = vectors.shape[1]
    per_unit = np.float32(1 / n_units)
    sums = squares = floats(0)
    for j in range(0, width, LANES):
        sums += load(normalized, (i, j))
    mean = reduce_sum(sums) * per_unit
    for j in range(0, width, LANES):
        centred = (load(normalized, (i, j)) - mean) * load(vectors, (n_pieces + _IS_UNIT, j))
        store(normalized, (i, j), centred)
        squares += centred * centred
    inverse_std = state.inverse_std[i] = np.float32(1) / np.sqrt(reduce_sum(squares) * per_unit + _NORM_EPSILON)
    row_state = dropout_state(dropout, i)
    for j in range(0, width, LANES):
        value = load(normalized, (i, j)) * inverse_std
        store(normalized, (i, j), value)
        value = value * load(vectors, (n_pieces + _GAIN, j)) + load(vectors, (n_pieces + _SHIFT, j))
        store(out, (i, j), value * dropout_mask(row_state, j))


@inlined
def backprop_layer_norm(
    i: int,
    d_out: Floats,
    vectors: Floats,
    n_units: int,
    dropout: RowDropout,
    state: MaxoutState,
    d_vectors: Floats,
    dx: Floats,
) -> None:
    """For row i: add to dG and d_shift, and write dx = (dn - mean(dn) - n * mean(dn * n)) / std."""
    normalized = state.normalized
    n_pieces = count_pieces(vectors)
    width = vectors.shape[1]
    gain = n_pieces + _GAIN
    shift = n_pieces + _SHIFT
    row_state = dropout_state(dropout, i)
    sums = products = floats(0)
    for j in range(0, width, LANES):
        gradient = load(d_out, (i, j)) * dropout_mask(row_state, j)
        value = load(normalized, (i, j))
        store(d_vectors, (shift, j), load(d_vectors, (shift, j)) + gradient)
        store(d_vectors, (gain, j), load(d_vectors, (gain, j)) + gradient * value)
        gradient *= load(vectors, (gain, j))
        store(dx, (j,), gradient)
        sums += gradient
        products += gradient * value
    mean = reduce_sum(sums) / np.float32(n_units)
    mean_product = reduce_sum(products) / np.float32(n_units)
    for j in range(0, width, LANES):
        centred = load(dx, (j,)) - mean * load(vectors, (n_pieces + _IS_UNIT, j))
        store(dx, (j,), (centred - load(normalized, (i, j)) * mean_product) * state.inverse_std[i])

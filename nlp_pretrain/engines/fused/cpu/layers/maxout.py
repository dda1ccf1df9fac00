"""A maxout block, in one kernel each way. For a window X of input rows, and its middle row x:

    out = dropout(G * normalize(max over pieces of (X @ W.T + b)) + shift) [+ x]

A mish block has one piece, and applies its activation before the layer norm.
The backward kernel leaves the gradient of W for a later phase, and saves what that needs.
"""

from typing import NamedTuple

import numpy as np

from .....jit.arrays import Floats, Ints, round_up
from .....jit.calls import recorded
from .....jit.compiling import inlined
from .....jit.memory import fill_zeros, load, prefetch, store
from .....jit.simd import floats, reduce_sum, where
from .....jit.target import LANES
from ...dropout import RowDropout
from ...network import Backprop
from ...specs import MaxoutBlock
from ..exp import exp
from ..gemm.activations import (
    backprop_chunk,
    multiply_chunk,
    prefetch_next_chunk,
    quantize_gradient,
    quantize_inputs,
    split_into_tiles,
)
from ..gemm.matrix import BLOCK, CHUNK, N_KEPT, N_TILES, GemmBuffers, PackedMatrix, SavedActivations
from ..gemm.microkernel import PANEL
from ..gemm.prefetch import clear_prefetches, queue_prefetch
from ..gemm.quantize import NO_DITHER
from ..gemm.sampling import sample_tiles
from ..gemm.winograd import TILE_ROWS
from ..packer import Packed, PackedVectors, Packer
from ..shards import Recorder, Shard
from .layer_norm import MaxoutState, backprop_layer_norm, layer_norm
from .pieces import (
    GAIN,
    IS_UNIT,
    N_NORM_ROWS,
    SHIFT,
    backprop_max_over_biases,
    backprop_max_over_pieces,
    count_pieces,
    max_over_biases,
    max_over_pieces,
    max_over_transformed_pieces,
    piece_column,
    piece_columns,
)

_NO_WINDOW = -1
_NO_TOKENS = np.zeros(0, np.int64)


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
    # `Packer.sampling_threshold`
    sampling_threshold: Floats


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
        self, shard: Shard, inputs: Floats, *, rows: Ints, starts: Ints, tokens: Ints = _NO_TOKENS
    ) -> tuple[Floats, Backprop]:
        """Record the forward pass. `rows` is length-prefixed, and output row i reads the window at `inputs[starts[i]]`.

        The output is (len(rows) - 1, units rounded up to `PANEL`). The backward pass overwrites `inputs` with dX,
        and dW uses the saved, quantized X.
        """
        return self.forward_with(shard.dropout.for_rows(self._block.dropout, rows), shard, inputs, starts, tokens)

    def forward_with(
        self, dropout: RowDropout, shard: Recorder, inputs: Floats, starts: Ints, tokens: Ints = _NO_TOKENS
    ) -> tuple[Floats, Backprop]:
        """The same for `dropout.rows`, with that dropout in place of the block's own."""
        block = self._block
        max_rows = len(dropout.rows) - 1
        buffers = self._packer.gemm_buffers(self._matrix, shard.index, max_rows)
        outputs, state = allocate_outputs(shard, block, max_rows)
        arguments = _Arguments(
            starts=starts,
            radius=self._radius,
            vectors=self._vectors.values,
            n_units=block.n_units,
            dropout=dropout,
            state=state,
            tokens=tokens,
            slopes=shard.buffers.get((block.maxout.id, "slopes"), outputs.shape) if block.is_mish else outputs[:0],
            sampling_threshold=self._packer.sampling_threshold,
        )
        shard.record(_maxout(inputs, arguments, buffers, outputs))

        def backprop(d_outputs: Floats) -> Floats:
            shard.record(_backprop_maxout(d_outputs, arguments, buffers, self._vectors.gradients[shard.index], inputs))
            return inputs

        return outputs, backprop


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
        units + width * (n_pieces + GAIN),
        units + width * (n_pieces + SHIFT),
    ]
    vectors = packer.vectors(
        (n_pieces + N_NORM_ROWS, width), sources=np.concatenate(sources), destinations=np.concatenate(destinations)
    )
    vectors.values[n_pieces + IS_UNIT, units] = 1
    return vectors


def allocate_outputs(shard: Recorder, block: MaxoutBlock, max_rows: int) -> tuple[Floats, MaxoutState]:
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


@recorded
def _maxout(inputs: Floats, arguments: _Arguments, buffers: GemmBuffers, out: Floats) -> None:
    """The forward pass, `CHUNK` tiles at a time. gemm/matrix.py defines tiles, chunks and points.

    It quantizes X, runs the gemm and the max for each `PANEL` of units, and then does each row's layer norm, dropout
    and residual.
    """
    starts, radius, vectors, n_units, dropout, state, tokens, slopes, _ = arguments
    packed, saved, scratch = buffers
    starts = starts[: dropout.rows[0]]
    n_tiles = split_into_tiles(starts, packed, saved)
    bounds = saved.tile_bounds
    for first in range(0, n_tiles, CHUNK):
        count = min(CHUNK, n_tiles - first)
        quantize_inputs(inputs, starts, first, count, packed, saved, scratch)
        clear_prefetches(scratch.prefetches)
        queue_prefetch(scratch.prefetches, state.winners[bounds[first] : bounds[first + count]])
        queue_prefetch(scratch.prefetches, state.normalized[bounds[first] : bounds[first + count]])
        queue_prefetch(scratch.prefetches, out[bounds[first] : bounds[first + count]])
        prefetch_next_chunk(first, saved, scratch)
        for unit in range(0, vectors.shape[1], PANEL):
            multiply_chunk(first, count, piece_column(unit, 0, count_pieces(vectors)), packed, saved, scratch)
            products = scratch.outputs
            for t in range(count if len(products) == 1 else 0):
                max_over_pieces(products[0], t, 0, unit, vectors, state.normalized, state.winners, first + t)
            for t in range(count if len(products) > 1 else 0):
                max_over_transformed_pieces(
                    products, t, unit, vectors, state.normalized, state.winners, bounds[first + t]
                )
        for i in range(bounds[first], bounds[first + count]):
            if _reads_only_padding(tokens, starts[i], radius):
                max_over_biases(vectors, state.normalized, state.winners, i)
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
    starts, radius, vectors, n_units, dropout, state, tokens, slopes, sampling_threshold = arguments
    packed, saved, scratch = buffers
    bounds = saved.tile_bounds
    fill_zeros(d_vectors)
    _backprop_residual(d_out, starts[: dropout.rows[0]], radius, d_inputs)
    if radius >= 0 and sampling_threshold[0]:
        _measure_tiles(d_out, arguments, saved)
        sample_tiles(saved, dropout, vectors.shape[1], sampling_threshold[0])
    n_kept = saved.header[N_KEPT]
    for first in range(0, n_kept, CHUNK):
        count = min(CHUNK, n_kept - first)
        for index in range(first, first + count):
            t = saved.kept_tiles[index]
            following = saved.kept_tiles[min(index + 2, n_kept - 1)]
            prefetch(state.normalized[bounds[following] : bounds[following + 1]])
            prefetch(state.winners[bounds[following] : bounds[following + 1]])
            for i in range(bounds[t], bounds[t + 1]):
                d_max = scratch.d_maxout[i - bounds[t]]
                backprop_layer_norm(
                    i, d_out, saved.kept_weights[index], vectors, n_units, dropout, state, d_vectors, d_max
                )
                for j in range(0, slopes.shape[1] if len(slopes) else 0, LANES):
                    store(d_max, (j,), load(d_max, (j,)) * load(slopes, (i, j)))
                if _reads_only_padding(tokens, starts[i], radius):
                    backprop_max_over_biases(i, state.winners, d_max, d_vectors)
            n_rows = bounds[t + 1] - bounds[t]
            backprop_max_over_pieces(bounds[t], n_rows, state.winners, scratch.d_maxout, scratch.d_tile, d_vectors)
            quantize_gradient(index % BLOCK, NO_DITHER, packed, scratch)
        backprop_chunk(first, count, starts, packed, saved, scratch, d_inputs)


@inlined
def _backprop_residual(d_out: Floats, starts: Ints, radius: int, d_inputs: Floats) -> None:
    """Set `d_inputs` to the residual connection's gradient, or to zeros if there is none."""
    n_written = 0
    for i in range(len(starts) if radius >= 0 else 0):
        row = starts[i] + radius
        if n_written < row:
            fill_zeros(d_inputs[n_written:row])
        for j in range(0, d_out.shape[1], LANES):
            store(d_inputs, (row, j), load(d_out, (i, j)))
        n_written = row + 1
    fill_zeros(d_inputs[n_written : starts[-1] + max(1, 2 * radius + 1)])


@inlined
def _measure_tiles(d_out: Floats, arguments: _Arguments, saved: SavedActivations) -> None:
    """Write what `sample_tiles` needs: about the norm of each tile's gradient below the layer norm."""
    bounds = saved.tile_bounds
    for t in range(saved.header[N_TILES]):
        squares = floats(0)
        has_padding = False
        for i in range(bounds[t], bounds[t + 1]):
            has_padding |= _reads_only_padding(arguments.tokens, arguments.starts[i], arguments.radius)
            first = second = floats(0)
            for j in range(0, d_out.shape[1], PANEL):
                first += load(d_out, (i, j)) * load(d_out, (i, j))
                second += load(d_out, (i, j + LANES)) * load(d_out, (i, j + LANES))
            inverse_std = arguments.state.inverse_std[i]
            squares += (first + second) * inverse_std * inverse_std
        # A row of padding may have a huge gradient, which only the biases get.
        saved.kept_weights[t] = -1 if has_padding else np.sqrt(reduce_sum(squares))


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

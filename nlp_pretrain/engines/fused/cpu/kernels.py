"""The passes between the matrix products.

A maxout's pieces lie one after another, as (row, piece, unit), so that every inner loop is contiguous.
Numba's disk cache sees changes in this file only, so its helpers live here too.
"""

from typing import Any

import numba
import numpy as np

from ....jit import kernel

Array = Any
_F1, _F2, _F3 = "f4[::1]", "f4[:, ::1]", "f4[:, :, ::1]"
_IDS = "i8[::1]"
_DROPOUT = f"{_IDS}, u4, f4"
# Thinc's LayerNorm.
_NORM_EPSILON = np.float32(1e-8)


@numba.njit(inline="always")
def _scramble(bits: Any) -> Any:
    # Numba widens integer arithmetic, so each step is cut back to 32 bits.
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x7FEB352D))
    return np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(0x846CA68B))


@numba.njit(inline="always")
def _row_key(key: Any, row: Any) -> Any:
    return _scramble(np.uint32(key + _scramble(np.uint32(row + 1))))


@numba.njit(inline="always")
def _dropout_constants(rate: Any) -> Any:
    return np.uint32(np.float64(rate) * 4294967295.0), np.float32(1) / (np.float32(1) - rate)


@numba.njit(inline="always")
def _dropout_factor(row_key: Any, unit: Any, threshold: Any, scale: Any) -> Any:
    bits = _scramble(np.uint32(row_key + np.uint32(np.uint32(unit) * np.uint32(0x9E3779B9))))
    return scale if bits >= threshold else np.float32(0)


@kernel(f"void({_F2}, u4[:, ::1], {_F1}, i8, {_F3})")
def embed(table: Array, table_rows: Array, mask: Array, slot: int, out: Array) -> None:
    for i in range(len(table_rows)):
        a, b, c, d = table_rows[i, 0], table_rows[i, 1], table_rows[i, 2], table_rows[i, 3]
        for j in range(len(mask)):
            out[i, slot, j] = (table[a, j] + table[b, j] + table[c, j] + table[d, j]) * mask[j]


@kernel(f"void({_F3}, u4[:, ::1], {_F1}, i8, {_F2})")
def backprop_embed(d_out: Array, table_rows: Array, mask: Array, slot: int, d_table: Array) -> None:
    for i in range(len(table_rows)):
        for k in range(4):
            row = table_rows[i, k]
            for j in range(len(mask)):
                d_table[row, j] += d_out[i, slot, j] * mask[j]


@kernel(f"void({_F3}, {_F2}, {_F1}, {_F1}, {_F2}, {_IDS}, {_DROPOUT}, u1[:, ::1], {_F2}, {_F1}, {_F2})")
def maxout_norm(
    pieces: Array,
    bias: Array,
    gain: Array,
    shift: Array,
    residual: Array,
    centres: Array,
    rows: Array,
    key: int,
    rate: float,
    winners: Array,
    normed: Array,
    inverse_deviations: Array,
    out: Array,
) -> None:
    """Bias, maxout, layer norm, dropout and, unless `centres` is empty, the residual."""
    n_rows, n_pieces, width = pieces.shape
    threshold, scale = _dropout_constants(rate)
    per_unit = np.float32(1 / width)
    best, winner = np.empty(width, np.float32), np.empty(width, np.int32)
    for i in range(n_rows):
        for j in range(width):
            best[j] = pieces[i, 0, j] + bias[0, j]
            winner[j] = 0
        for p in range(1, n_pieces):
            for j in range(width):
                value = pieces[i, p, j] + bias[p, j]
                wins = value > best[j]
                winner[j] = np.int32(p) if wins else winner[j]
                best[j] = value if wins else best[j]
        total = np.float32(0)
        for j in range(width):
            total += best[j]
            winners[i, j] = winner[j]
        mean, squares = total * per_unit, np.float32(0)
        for j in range(width):
            squares += (best[j] - mean) * (best[j] - mean)
        inverse = inverse_deviations[i] = np.float32(1) / np.sqrt(squares * per_unit + _NORM_EPSILON)
        row_key = _row_key(key, rows[i])
        for j in range(width):
            value = normed[i, j] = (best[j] - mean) * inverse
            out[i, j] = (value * gain[j] + shift[j]) * _dropout_factor(row_key, j, threshold, scale)
        if len(centres):
            centre = centres[i]
            for j in range(width):
                out[i, j] += residual[centre, j]


@kernel(f"void({_F2}, {_F1}, {_DROPOUT}, u1[:, ::1], {_F2}, {_F1}, {_F3}, {_F2}, {_F1}, {_F1})")
def backprop_maxout_norm(
    d_out: Array,
    gain: Array,
    rows: Array,
    key: int,
    rate: float,
    winners: Array,
    normed: Array,
    inverse_deviations: Array,
    d_pieces: Array,
    d_bias: Array,
    d_gain: Array,
    d_shift: Array,
) -> None:
    n_rows, n_pieces, width = d_pieces.shape
    threshold, scale = _dropout_constants(rate)
    per_unit = np.float32(1 / width)
    d_normed = np.empty(width, np.float32)
    d_bias[:], d_gain[:], d_shift[:] = 0, 0, 0
    for i in range(n_rows):
        row_key = _row_key(key, rows[i])
        total, along = np.float32(0), np.float32(0)
        for j in range(width):
            d_normed[j] = d_out[i, j] * _dropout_factor(row_key, j, threshold, scale)
        for j in range(width):
            d_shift[j] += d_normed[j]
            d_gain[j] += d_normed[j] * normed[i, j]
        for j in range(width):
            value = d_normed[j] = d_normed[j] * gain[j]
            total += value
            along += value * normed[i, j]
        total, along, inverse = total * per_unit, along * per_unit, inverse_deviations[i]
        for p in range(n_pieces):
            for j in range(width):
                value = (d_normed[j] - total - normed[i, j] * along) * inverse
                value = d_pieces[i, p, j] = value if winners[i, j] == np.uint8(p) else np.float32(0)
                d_bias[p, j] += value


@kernel(f"void({_F2}, {_IDS}, {_DROPOUT}, {_F2})")
def spread(by_type: Array, types: Array, rows: Array, key: int, rate: float, out: Array) -> None:
    """Give each row its type's vector, with dropout. A padding row, of type -1, is zero."""
    threshold, scale = _dropout_constants(rate)
    for i in range(len(types)):
        source, row_key = max(types[i], 0), _row_key(key, rows[i])
        kept = scale if types[i] >= 0 else np.float32(0)
        for j in range(out.shape[1]):
            out[i, j] = by_type[source, j] * _dropout_factor(row_key, j, threshold, kept)


@kernel(f"void({_F2}, {_IDS}, {_DROPOUT}, {_F2})")
def backprop_spread(d_out: Array, types: Array, rows: Array, key: int, rate: float, d_by_type: Array) -> None:
    threshold, scale = _dropout_constants(rate)
    d_by_type[:] = 0
    for i in range(len(types)):
        source, row_key = types[i], _row_key(key, rows[i])
        if source >= 0:
            for j in range(d_out.shape[1]):
                d_by_type[source, j] += d_out[i, j] * _dropout_factor(row_key, j, threshold, scale)


@kernel(f"void({_F2}, {_IDS}, {_F3})")
def windows(inputs: Array, centres: Array, out: Array) -> None:
    _, size, width = out.shape
    for i in range(len(centres)):
        for k in range(size):
            row = centres[i] + k - size // 2
            for j in range(width):
                out[i, k, j] = inputs[row, j]


@kernel(f"void({_F3}, {_F2}, {_IDS}, {_F2})")
def backprop_windows(d_windows: Array, d_out: Array, centres: Array, d_inputs: Array) -> None:
    """The gradient through the windows, plus that through the residual."""
    _, size, width = d_windows.shape
    # The windows rise and cover every row, so a row's first visit can set it rather than add to it.
    unvisited = 0
    for i in range(len(centres)):
        for k in range(size):
            row = centres[i] + k - size // 2
            if row >= unvisited:
                unvisited = row + 1
                for j in range(width):
                    d_inputs[row, j] = d_windows[i, k, j]
            else:
                for j in range(width):
                    d_inputs[row, j] += d_windows[i, k, j]
        centre = centres[i]
        for j in range(width):
            d_inputs[centre, j] += d_out[i, j]


@kernel(f"void({_F3}, {_F3})")
def add_swapped(by_piece: Array, by_unit: Array) -> None:
    """Add an array of (piece, unit, input) to one in Thinc's order, (unit, piece, input)."""
    n_units, n_pieces, n_inputs = by_unit.shape
    for unit in range(n_units):
        for p in range(n_pieces):
            for j in range(n_inputs):
                by_unit[unit, p, j] += by_piece[p, unit, j]

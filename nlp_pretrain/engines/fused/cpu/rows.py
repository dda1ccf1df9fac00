"""Dropout, and other element-wise kernels. A length-prefixed list, such as `dropout.rows`, gives the number of rows."""

import numpy as np

from ....jit.arrays import Floats, Ints
from ....jit.calls import recorded
from ....jit.compiling import inlined
from ....jit.memory import fill_zeros, load, load_masked, store
from ....jit.simd import Vector, floats, lane_indices, reduce_max, uints, where
from ....jit.target import LANES
from ..dropout import RowDropout


@inlined
def _hash(bits: Vector) -> Vector:
    bits = (bits ^ (bits >> 16)) * 0x7FEB352D
    return (bits ^ (bits >> 15)) * 0x846CA68B


@inlined
def dropout_state(dropout: RowDropout, i: int) -> tuple[Vector, Vector, np.float32]:
    """For row i: its key, the hash below which a unit is dropped, and the scale of the others."""
    rate = np.float32(dropout.key_and_rate[1])
    key = _hash(_hash(uints(dropout.rows[1 + i] + 1)) + np.int64(dropout.key_and_rate[0]))
    return key, uints(np.uint32(np.float64(rate) * 4294967295.0)), np.float32(1) / (np.float32(1) - rate)


@inlined
def dropout_mask(state: tuple[Vector, Vector, np.float32], first_unit: int) -> Vector:
    """0 or 1 / (1 - rate), for each of a vector of units."""
    key, threshold, scale = state
    return where(_hash(key + (lane_indices() + first_unit) * 0x9E3779B9) >= threshold, floats(scale), 0)


@inlined
def uniform_draw(state: tuple[Vector, Vector, np.float32], unit: int) -> float:
    """A number from 0 to 1: the one that would decide whether this unit is dropped."""
    return reduce_max(_hash(state[0] + uints(unit) * 0x9E3779B9)) / 2**32


@inlined
def copy_row(row: Floats, out: Floats) -> None:
    for j in range(0, len(row), LANES):
        store(out, (j,), load(row, (j,)))


@inlined
def add_row(row: Floats, total: Floats) -> None:
    for j in range(0, len(row), LANES):
        store(total, (j,), load(total, (j,)) + load(row, (j,)))


@recorded
def gather_rows(table: Floats, indices: Ints, dropout: RowDropout, out: Floats) -> None:
    """out[i] = dropout(table[indices[i]]), or zeros where the index is -1."""
    for i in range(dropout.rows[0]):
        state = dropout_state(dropout, i)
        for j in range(0, out.shape[1], LANES):
            value = load(table, (indices[i], j)) * dropout_mask(state, j) if indices[i] >= 0 else floats(0)
            store(out, (i, j), value)


@recorded
def backprop_gather_rows(d_out: Floats, indices: Ints, dropout: RowDropout, d_table: Floats) -> None:
    """Adds to `d_table`."""
    for i in range(dropout.rows[0]):
        state = dropout_state(dropout, i)
        for j in range(0, d_out.shape[1] if indices[i] >= 0 else 0, LANES):
            gradient = load(d_out, (i, j)) * dropout_mask(state, j)
            store(d_table, (indices[i], j), load(d_table, (indices[i], j)) + gradient)


@recorded
def multiply_rows(array: Floats, rows: Ints, factors: Floats) -> None:
    """array[:n] *= factors, where n is the length of `rows`."""
    for i in range(rows[0]):
        for j in range(0, array.shape[1], LANES):
            store(array, (i, j), load(array, (i, j)) * load_masked(factors, (j,)))


@recorded
def add_rows(array: Floats, rows: Ints, total: Floats) -> None:
    """total[:n] += array[:n], where n is the length of `rows`."""
    for i in range(rows[0]):
        for j in range(0, array.shape[1], LANES):
            store(total, (i, j), load(total, (i, j)) + load(array, (i, j)))


@recorded
def zero_rows(array: Floats, rows: Ints) -> None:
    """array[:n] = 0, where n is the length of `rows`."""
    fill_zeros(array[: rows[0]])


@recorded
def zero_beyond(array: Floats, rows: Ints, ends: Ints) -> None:
    """array[i] = 0 where the i-th of `rows` is below `ends[0]` or above `ends[1]`."""
    for i in range(rows[0]):
        if not ends[0] <= rows[1 + i] <= ends[1]:
            fill_zeros(array[i : i + 1])

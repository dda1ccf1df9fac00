"""The embedding tables' kernels, and the dropout's hash. Counted lists, as a drop's rows are, give the lengths."""

from typing import Any

import numpy as np

from ....jit.calls import deferred
from ....jit.compiling import helper
from ....jit.memory import clear, load, load_within, store, store_within
from ....jit.simd import floats, lane_numbers, where, words
from ....jit.target import LANES
from ..dropout import Drop
from .product import Array


@helper
def _scramble(bits: Any) -> Any:
    bits = (bits ^ (bits >> 16)) * 0x7FEB352D
    return (bits ^ (bits >> 15)) * 0x846CA68B


@helper
def row_dropout(drop: Drop, i: int) -> Any:
    rate = np.float32(drop.numbers[1])
    key = _scramble(_scramble(words(drop.rows[1 + i] + 1)) + np.int64(drop.numbers[0]))
    return key, words(np.uint32(np.float64(rate) * 4294967295.0)), np.float32(1) / (np.float32(1) - rate)


@helper
def dropout_factors(dropout: Any, first_unit: int) -> Any:
    key, threshold, scale = dropout
    return where(_scramble(key + (lane_numbers() + first_unit) * 0x9E3779B9) >= threshold, floats(scale), 0)


@deferred
def embed(table: Array, numbers: Array, rows: Array, mask: Array, out: Array) -> None:
    for i in range(numbers[0]):
        for j in range(0, out.shape[1], LANES):
            summed = load_within(table, (rows[i, 0], j)) + load_within(table, (rows[i, 1], j))
            summed += load_within(table, (rows[i, 2], j)) + load_within(table, (rows[i, 3], j))
            store(out, (i, j), summed * load_within(mask, (j,)))


@deferred
def backprop_embed(d_table: Array, numbers: Array, rows: Array, mask: Array, d_out: Array) -> None:
    for i in range(numbers[0]):
        for j in range(0, d_table.shape[1], LANES):
            gradient = load(d_out, (i, j)) * load_within(mask, (j,))
            for k in range(4):
                store_within(d_table, (rows[i, k], j), load_within(d_table, (rows[i, k], j)) + gradient)


@deferred
def spread(by_type: Array, types: Array, drop: Drop, out: Array) -> None:
    for i in range(drop.rows[0]):
        dropout = row_dropout(drop, i)
        for j in range(0, out.shape[1], LANES):
            store(
                out, (i, j), load(by_type, (types[i], j)) * dropout_factors(dropout, j) if types[i] >= 0 else floats(0)
            )


@deferred
def backprop_spread(d_out: Array, types: Array, drop: Drop, d_by_type: Array) -> None:
    """Adds to `d_by_type`."""
    for i in range(drop.rows[0]):
        dropout = row_dropout(drop, i)
        for j in range(0, d_out.shape[1] if types[i] >= 0 else 0, LANES):
            gradient = load(d_out, (i, j)) * dropout_factors(dropout, j)
            store(d_by_type, (types[i], j), load(d_by_type, (types[i], j)) + gradient)


@deferred
def mask_rows(rows: Array, numbers: Array, mask: Array) -> None:
    for i in range(numbers[0]):
        for j in range(0, rows.shape[1], LANES):
            store(rows, (i, j), load(rows, (i, j)) * load_within(mask, (j,)))


@deferred
def clear_rows(rows: Array, numbers: Array) -> None:
    clear(rows[: numbers[0]])

"""The maximum over a maxout's pieces, and its gradient."""

import numpy as np
from numpy.typing import NDArray

from .....jit.arrays import Floats, Ints
from .....jit.compiling import inlined
from .....jit.memory import load, store, store_pair
from .....jit.simd import Vector, floats, uints, where
from .....jit.target import LANES
from ..gemm.winograd import N_POINTS, TILE_ROWS, backprop_transform_outputs, load_points, transform_outputs

# A block's `vectors` have a row for each piece's bias, and then these: the layer norm's G and b, and a mask that is 1
# for a real unit and 0 for padding. They are given as offsets from the number of pieces.
GAIN, SHIFT, IS_UNIT = range(3)
N_NORM_ROWS = 3
# The largest value so far, and its piece.
_Best = tuple[Vector, Vector]


@inlined
def count_pieces(vectors: Floats) -> int:
    return len(vectors) - N_NORM_ROWS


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


@inlined
def max_over_pieces(
    products: Floats, t: int, column: int, unit: int, vectors: Floats, out: Floats, winners: NDArray[np.uint8], row: int
) -> None:
    """Add the biases to row t of `products`, and write each unit's largest piece and its index to `row`.

    This is for the `PANEL` units from `unit` on, whose pieces start at `column`.
    """
    n_pieces = count_pieces(vectors)
    first = load(products, (t, column)) + load(vectors, (0, unit)), uints(0)
    second = load(products, (t, column + n_pieces * LANES)) + load(vectors, (0, unit + LANES)), uints(0)
    for piece in range(1, n_pieces):
        own = column + piece * LANES
        first = _larger(first, load(products, (t, own)) + load(vectors, (piece, unit)), piece)
        second = _larger(
            second, load(products, (t, own + n_pieces * LANES)) + load(vectors, (piece, unit + LANES)), piece
        )
    store_pair(out, (row, unit), first[0], second[0])
    store_pair(winners, (row, unit), first[1], second[1])


@inlined
def max_over_transformed_pieces(
    products: Floats, t: int, unit: int, vectors: Floats, out: Floats, winners: NDArray[np.uint8], row: int
) -> None:
    """The same for tile t of Winograd's `products`, (points, tiles, pieces * PANEL). It always writes three rows."""
    first = _tile_maxima(products, t, 0, unit, vectors)
    second = _tile_maxima(products, t, count_pieces(vectors) * LANES, unit + LANES, vectors)
    for k in range(TILE_ROWS):
        store_pair(out, (row + k, unit), first[k][0], second[k][0])
        store_pair(winners, (row + k, unit), first[k][1], second[k][1])


@inlined
def _tile_maxima(products: Floats, t: int, column: int, unit: int, vectors: Floats) -> tuple[_Best, _Best, _Best]:
    y0, y1, y2 = transform_outputs(load_points(products, t, column))
    bias = load(vectors, (0, unit))
    best0, best1, best2 = (y0 + bias, uints(0)), (y1 + bias, uints(0)), (y2 + bias, uints(0))
    for piece in range(1, count_pieces(vectors)):
        y0, y1, y2 = transform_outputs(load_points(products, t, column + piece * LANES))
        bias = load(vectors, (piece, unit))
        best0 = _larger(best0, y0 + bias, piece)
        best1 = _larger(best1, y1 + bias, piece)
        best2 = _larger(best2, y2 + bias, piece)
    return best0, best1, best2


@inlined
def _larger(best: _Best, values: Vector, piece: int) -> _Best:
    return where(values > best[0], values, best[0]), where(values > best[0], piece, best[1])


@inlined
def backprop_max_over_pieces(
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
def max_over_biases(vectors: Floats, out: Floats, winners: NDArray[np.uint8], row: int) -> None:
    for j in range(0, vectors.shape[1], LANES):
        best = load(vectors, (0, j)), uints(0)
        for piece in range(1, count_pieces(vectors)):
            best = _larger(best, load(vectors, (piece, j)), piece)
        store(out, (row, j), best[0])
        store(winners, (row, j), best[1])


@inlined
def backprop_max_over_biases(row: int, winners: NDArray[np.uint8], d_max: Floats, d_vectors: Floats) -> None:
    """Move a row's gradient to the winning biases, and leave zeros in `d_max`."""
    for j in range(0, d_vectors.shape[1], LANES):
        for piece in range(count_pieces(d_vectors)):
            gradient = where(load(winners, (row, j)) == piece, load(d_max, (j,)), 0)
            store(d_vectors, (piece, j), load(d_vectors, (piece, j)) + gradient)
        store(d_max, (j,), floats(0))

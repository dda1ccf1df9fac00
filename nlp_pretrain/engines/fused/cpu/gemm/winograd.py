"""Winograd's F(3, 3): three consecutive rows of a convolution of width 3, from five products in place of nine.

    Y = AT @ ((G @ W) * (BT @ X))

X is a tile's five input rows, and W is the window's three matrices. Each is transformed to five *points* (a
polynomial's values at 0, 1, -1, 2 and infinity), each point has its own gemm, and the five results are transformed to
three rows. A gradient goes back through the transposes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .....jit.arrays import Floats
from .....jit.compiling import inlined
from .....jit.internals import cgutils, types
from .....jit.intrinsics import FLOATS, Builder, Value, emits_ir
from .....jit.memory import load
from .....jit.simd import Vector

TILE_ROWS = 3
N_POINTS = 5
_BT = np.array([[2, -1, -2, 1, 0], [0, -2, -1, 1, 0], [0, 2, -3, 1, 0], [0, -1, 0, 1, 0], [0, 2, -1, -2, 1]])
_G = np.array([[3, 0, 0], [-3, -3, -3], [-1, 1, -1], [1, 2, 4], [0, 0, 6]]) / 6
_AT = np.array([[1, 1, 1, 1, 0], [0, 1, -1, 2, 0], [0, 1, 1, 4, 1]])


def _linear_map(matrix: NDArray[np.number[Any]]) -> Any:
    """A kernel function that multiplies a tuple of vectors by the matrix, skipping its zeros."""

    @emits_ir(lambda vectors: types.UniTuple(FLOATS, len(matrix)))
    def apply(builder: Builder, packed: Value) -> Value:
        vectors = builder.unpack(packed)
        results = []
        for row in matrix.tolist():
            pairs = zip(vectors, row, strict=True)
            terms = [builder.fmul(vector, FLOATS.llvm(float(factor))) for vector, factor in pairs if factor]
            while len(terms) > 1:
                terms.append(builder.fadd(terms.pop(), terms.pop()))
            results += terms
        return cgutils.pack_array(builder.ir_builder, results)

    return apply


transform_inputs = _linear_map(_BT)
backprop_transform_inputs = _linear_map(_BT.T)
transform_weights = _linear_map(_G)
backprop_transform_weights = _linear_map(_G.T)
transform_outputs = _linear_map(_AT)
backprop_transform_outputs = _linear_map(_AT.T)


@inlined
def load_points(array: Floats, row: int, column: int) -> tuple[Vector, ...]:
    """The vector at `array[point, row, column]`, for each of the five points."""
    return (
        load(array, (0, row, column)),
        load(array, (1, row, column)),
        load(array, (2, row, column)),
        load(array, (3, row, column)),
        load(array, (4, row, column)),
    )

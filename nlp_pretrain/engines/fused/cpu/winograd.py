"""Winograd's F(3, 3): three neighbouring rows of a convolution of width three, from five products.

Five input rows and the window's three matrices are each turned into five parts, part is multiplied by part, and the
five results are turned into the three rows. It is the product of two polynomials, taken at 0, 1, -1, 2 and infinity.
Each map's transpose carries a gradient back.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from ....jit.simd import FLOATS, Code, instructions

ROWS, PARTS = 3, 5
_INPUTS = np.array([[2, -1, -2, 1, 0], [0, -2, -1, 1, 0], [0, 2, -3, 1, 0], [0, -1, 0, 1, 0], [0, 2, -1, -2, 1]])
_WEIGHTS = np.array([[3, 0, 0], [-3, -3, -3], [-1, 1, -1], [1, 2, 4], [0, 0, 6]]) / 6
_OUTPUTS = np.array([[1, 1, 1, 1, 0], [0, 1, -1, 2, 0], [0, 1, 1, 4, 1]])


def _linear_map(matrix: Any) -> Any:
    """From a tuple of vectors to another."""

    @instructions(lambda vectors: types.UniTuple(FLOATS, len(matrix)))
    def apply(code: Code, packed: Any) -> Any:
        vectors, results = cgutils.unpack_tuple(code.builder, packed), []
        for row in matrix.tolist():
            terms = [code.fmul(x, FLOATS.llvm(float(factor))) for x, factor in zip(vectors, row, strict=True) if factor]
            while len(terms) > 1:
                terms.append(code.fadd(terms.pop(), terms.pop()))
            results += terms
        return cgutils.pack_array(code.builder, results)

    return apply


split_inputs, join_input_gradients = _linear_map(_INPUTS), _linear_map(_INPUTS.T)
split_weights, join_weight_gradients = _linear_map(_WEIGHTS), _linear_map(_WEIGHTS.T)
join_outputs, split_gradients = _linear_map(_OUTPUTS), _linear_map(_OUTPUTS.T)

"""Symmetric quantization: an integer operand holds round(x / scale). In fp32 and bf16 the scale is 1.

Scales are chosen so that no accumulator can overflow. An int32 accumulator holds a whole `K_BLOCK` of the largest
integers. In int8 on x86 without VNNI, an accumulator is two int16 partial sums, the half sums. Each is at most the
product of its operands' norms (Cauchy-Schwarz), so one operand's norm limits the other's.
"""

import numpy as np

from .....jit.arrays import Floats
from .....jit.compiling import inlined
from .....jit.internals import ir, types
from .....jit.intrinsics import Builder, Value, emits_ir
from .....jit.memory import load, load_as_floats, store_pair
from .....jit.simd import Vector, absolute, floats, maximum, reduce_max, sum_alternate_pairs, uints
from .....jit.target import LANES
from .arithmetic import HAS_HALF_SUMS, has_half_sums, is_integer
from .microkernel import K_BLOCK, PANEL, Operand

# The largest quantized magnitude. In int16, K_BLOCK * 2363^2 fits in int32. uint8 has 127 to either side of its zero
# point, 128. For half sums int8 is held to 64, so that pmaddubsw's 2 * 255 * 64 can't saturate int16.
_MAX_INTEGER = {"int16": 2363, "uint8": 127, "int8": 64 if HAS_HALF_SUMS else 127}
MAX_HALF_SUM = np.float32(32767)
# So that the product of two scales is never denormal.
MIN_SCALE = np.float32(1e-15)
NO_DITHER = -1
# Uniform noise in (-0.5, 0.5), with its start repeated so that a panel's can be loaded from any position.
_NOISE_PERIOD = 4096
_NOISE = (np.random.default_rng(0).permutation(_NOISE_PERIOD) + 0.5) / _NOISE_PERIOD - 0.5
_DITHER = np.resize(_NOISE, _NOISE_PERIOD + PANEL).astype(np.float32)


@emits_ir(lambda operand: types.float32)
def _inverse_max_integer(builder: Builder, operand: Value) -> Value:
    return ir.FloatType()(1 / _MAX_INTEGER.get(builder.dtype(0).name, 1))


@inlined
def update_absmax(absmax: Vector, vector: Vector) -> Vector:
    """The running maximum of |x| in each lane. It is kept as the floats' bits, among which NaN is the largest."""
    return maximum(absmax, uints(absolute(vector)))


@inlined
def reduce_absmax(absmax: Vector) -> np.float32:
    return np.uint32(reduce_max(absmax)).view(np.float32)


@inlined
def scale_for(operand: Operand, absmax: float, min_scale: float) -> float | np.float32:
    """The smallest scale, from `min_scale` up, at which values up to `absmax` fit the operand's format. NaN is kept."""
    scale = absmax * _inverse_max_integer(operand)
    return (min_scale if scale < min_scale else scale) if is_integer(operand) else np.float32(1)


@inlined
def max_norm_against(norm: float, k_size: int) -> float:
    """The norm that an int8 operand may have before rounding, if the other's is `norm`.

    Rounding may add up to 1 to each of the values that go into a half sum.
    """
    return MAX_HALF_SUM / norm - np.sqrt(np.float32(min(k_size, K_BLOCK) // 2))


@inlined
def choose_row_scale(values: Floats, operand: Operand, max_norm: float) -> tuple[float, float]:
    """A row's scale and its largest magnitude. The scale also keeps any half sums' norms within `max_norm`."""
    absmax = squared_norms = uints(0)
    for start in range(0, len(values) if is_integer(operand) else 0, K_BLOCK):
        # Two sums, to hide the latency of adding.
        first_squares = second_squares = floats(0)
        for j in range(start, min(start + K_BLOCK, len(values)), PANEL):
            first = load(values, (j,))
            second = load(values, (j + LANES,))
            absmax = update_absmax(update_absmax(absmax, first), second)
            first_squares += first * first
            second_squares += second * second
        squared_norms = update_absmax(squared_norms, sum_alternate_pairs(first_squares + second_squares))
    min_scale = MIN_SCALE + (
        np.sqrt(reduce_absmax(squared_norms)) / max_norm if has_half_sums(operand) else np.float32(0)
    )
    return scale_for(operand, reduce_absmax(absmax), min_scale), reduce_absmax(absmax)


@inlined
def quantize_row(values: Operand, inverse_scale: float, operand: Operand, row: int, dither_row: int) -> None:
    """operand[row] = round(values * inverse_scale + noise). There is no noise if `dither_row` is `NO_DITHER`.

    Dither (stochastic rounding) keeps values far below the scale, such as most of a softmax's gradient, from all
    rounding to zero. `dither_row` selects the noise. It should include a seed, or a position would round the same way
    in every step.
    """
    factor = inverse_scale if is_integer(operand) else np.float32(1)
    for j in range(0, len(values), PANEL):
        first = load_as_floats(values, (j,)) * factor
        second = load_as_floats(values, (j + LANES,)) * factor
        if dither_row >= 0 and is_integer(operand):
            position = (dither_row * 1031 + j) & (_NOISE_PERIOD - 1)
            first += load(_DITHER, (position,))
            second += load(_DITHER, (position + LANES,))
        store_pair(operand, (row, j), first, second)

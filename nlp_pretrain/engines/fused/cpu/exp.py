"""The exponential of a vector."""

from ....jit.compiling import inlined
from ....jit.simd import Vector, floats, uints


@inlined
def exp(x: Vector) -> Vector:
    """e^x = 2^n * e^r, with n = round(x / ln 2) and a Taylor series for e^r."""
    # Adding 1.5 * 2^23 leaves n in the float's low bits.
    rounded = x * 1.4426950408889634 + 12582912
    r = x - (rounded - 12582912) * 0.6931471805599453
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * floats((uints(rounded) + 127) << 23)

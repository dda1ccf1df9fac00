"""Array types, and the padding and alignment that SIMD kernels need."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

# Code that runs on a GPU uses these for CuPy's arrays too, which have the same interface.
Floats = NDArray[np.float32]
Ints = NDArray[np.integer[Any]]

# In bytes.
CACHE_LINE = 64
# The floats in the widest vector of any processor.
MAX_LANES = 16


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """An array that starts on a cache line. Pages that are never written take no memory, so spare room is free."""
    n_bytes = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    raw = np.zeros(n_bytes + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + n_bytes].view(dtype).reshape(shape)

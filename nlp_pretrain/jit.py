"""Compiling CPU kernels with Numba."""

from collections.abc import Callable
from typing import Any

import numba

# All of fast maths but the promise that values are finite: divergence must stay visible.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def kernel(signature: str) -> Callable[[Callable[..., Any]], Any]:
    """Compile at import, to code that releases the GIL and is cached on disk."""

    def compile_kernel(function: Callable[..., Any]) -> Any:
        options: dict[str, Any] = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy"}
        try:
            return numba.njit(signature, cache=True, **options)(function)
        except Exception:
            # The cache is damaged, or neither the package's folder nor the user's can be written.
            return numba.njit(signature, **options)(function)

    return compile_kernel

"""Named arrays that are reused from one step to the next, and grow when they must."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


class Buffers:
    def __init__(self, allocate: Callable[[int, DTypeLike], NDArray[Any]]) -> None:
        self._allocate = allocate
        self._flat: dict[Hashable, NDArray[Any]] = {}

    def get(self, name: Hashable, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
        """An array that may hold whatever was last written under this name."""
        size = math.prod(shape)
        flat = self._flat.get(name)
        if flat is None or len(flat) < size or flat.dtype != dtype:
            flat = self._flat[name] = self._allocate(size + size // 4, dtype)
        return flat[:size].reshape(shape)

    def clear(self) -> None:
        self._flat.clear()

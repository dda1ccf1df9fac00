"""Arrays that are kept from one step to the next, and grow when they must."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np


class Buffers:
    def __init__(self, zeros: Callable[[int, Any], Any]) -> None:
        self._zeros = zeros
        self._flat: dict[Any, Any] = {}

    def get(self, name: Any, *shape: int, dtype: Any = np.float32) -> Any:
        size = math.prod(shape)
        flat = self._flat.get(name)
        if flat is None or len(flat) < size or flat.dtype != dtype:
            flat = self._flat[name] = self._zeros(size + size // 4, dtype)
        return flat[:size].reshape(shape)

    def clear(self) -> None:
        self._flat.clear()

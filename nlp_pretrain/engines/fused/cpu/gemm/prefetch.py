"""A queue of memory that is about to be used, which the microkernel prefetches while it multiplies.

A gemm leaves the memory bus idle, and the passes between gemms wait for it: Adam has evicted their buffers since the
last step. The queue is an array: the current range's position and end, the indices of the next range to take and to
add, and then each range's start and end.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .....jit.arrays import Ints, aligned_zeros
from .....jit.compiling import inlined

_POSITION, _END, _HEAD, _TAIL, _FIRST_RANGE = range(5)
_MAX_RANGES = 128


def new_prefetch_queue() -> Ints:
    return aligned_zeros(_FIRST_RANGE + 2 * _MAX_RANGES, np.int64)


@inlined
def clear_prefetches(queue: Ints) -> None:
    queue[_POSITION] = queue[_END] = 0
    queue[_HEAD] = queue[_TAIL] = _FIRST_RANGE


@inlined
def queue_prefetch(queue: Ints, array: NDArray[Any]) -> None:
    """Add a contiguous array, if the queue has room."""
    tail = queue[_TAIL]
    if tail < len(queue):
        queue[tail] = array.ctypes.data
        queue[tail + 1] = queue[tail] + array.size * array.itemsize
        queue[_TAIL] = tail + 2


@inlined
def take_prefetch(queue: Ints, n_bytes: int, default: int) -> int:
    """The address of the next `n_bytes` to prefetch, or `default` if the queue is empty."""
    if queue[_POSITION] >= queue[_END]:
        head = queue[_HEAD]
        if head == queue[_TAIL]:
            return default
        queue[_POSITION] = queue[head]
        queue[_END] = queue[head + 1]
        queue[_HEAD] = head + 2
    address: int = queue[_POSITION]
    queue[_POSITION] = address + n_bytes
    return address

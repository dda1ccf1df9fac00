"""A trained encoder's window layers on a GPU, a block of the batch's padded matrix at a time."""

import threading

import numpy as np
from thinc.api import Model

from ....jit.arrays import Floats, Ints
from ...parameters import Parameters
from ..dropout import no_dropout
from ..specs import MaxoutWindow
from .device import CudaDevice
from .ops import CudaOps, Residual

_BLOCK_ROWS = 1 << 15


class CudaWindows:
    def __init__(self, model: Model, layers: list[MaxoutWindow], device: CudaDevice) -> None:
        """`model` contains the layers. Its weights are copied."""
        device.compile()
        self._layers = layers
        self._ops = CudaOps(device, Parameters(model, {}, device, is_copy=True))
        self._ops.cast_weights()
        # For the buffers.
        self._lock = threading.Lock()

    def __call__(self, table: Floats, entries: Ints, tokens: Ints) -> Floats:
        """As the CPU's. The arguments are on the host, and the states on the GPU."""
        device = self._ops.device
        margin = sum(layer.receptive_field for layer in self._layers)
        states = []
        for first in range(0, len(entries) - 2 * margin, _BLOCK_ROWS):
            own = entries[first : first + _BLOCK_ROWS + 2 * margin]
            inputs = device.upload(np.where(own[:, None] >= 0, table[own], 0), np.float32)
            kept = device.upload(np.flatnonzero(own[margin : len(own) - margin] >= 0), np.int64)
            with self._lock:
                states.append(self._encode(inputs).take(kept, axis=0))
        return device.xp.concatenate(states)

    def _encode(self, inputs: Floats) -> Floats:
        ops = self._ops
        for layer in self._layers:
            radius = layer.receptive_field
            starts = ops.device.xp.arange(len(inputs) - 2 * radius, dtype=np.int64)
            windows = ops.windows("windows", inputs, starts, 2 * radius + 1)
            residual = Residual(inputs[radius:], len(inputs), starts)
            inputs, _ = ops.maxout(layer.block, windows, no_dropout(starts), residual)
        return inputs

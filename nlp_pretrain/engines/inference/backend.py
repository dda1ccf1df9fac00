"""The device, the precision and the threads of a fused component. Numba is imported only when a layer is built."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from thinc.api import Model, to_numpy

from ...errors import ConfigError
from ...jit.arrays import Floats, Ints
from ..fused.components.transitions import Transitions
from ..fused.cuda.device import CudaDevice
from ..fused.cuda.inference import CudaWindows
from ..fused.specs import MaxoutBlock, MaxoutWindow

if TYPE_CHECKING:
    from ..fused.cpu.inference.decoding import Decoder
    from ..fused.cpu.inference.dense import Dense

# As in Thinc's LayerNorm.
_NORM_EPSILON = np.float32(1e-8)


@dataclass(frozen=True)
class Backend:
    """A GPU runs the window layers of the encoders that are on it. All else runs on the CPU."""

    # As `run.precision`.
    precision: str = "auto"
    threads: int = 1
    is_gpu: bool = False

    def __post_init__(self) -> None:
        if self.is_gpu:
            CudaDevice(self.precision)
        elif self.precision == "fp16":
            raise ConfigError('run.precision = "fp16" is for GPUs. Use "auto", or give --gpu-id.')

    @property
    def window_precision(self) -> str:
        if self.is_gpu:
            # bf16 has too few bits to keep every score, and no activation nears fp16's range.
            has_tensor_cores = CudaDevice("auto").precision != "fp32"
            return self.precision if self.precision != "auto" else "fp16" if has_tensor_cores else "fp32"
        if self.precision != "auto":
            return self.precision
        from ..fused.cpu.gemm.arithmetic import HAS_INT16_GEMM

        # int8 costs some pipelines more than 0.2 of a score.
        return "int16" if HAS_INT16_GEMM else "fp32"

    def windows(self, model: Model, layers: list[MaxoutWindow]) -> Callable[[Floats, Ints, Ints], Floats]:
        if self.is_gpu:
            return CudaWindows(model, layers, CudaDevice(self.window_precision))
        from ..fused.cpu.inference.windows import CpuWindows

        return CpuWindows(model, layers, self.window_precision, self.threads)

    def decoder(self, spec: Transitions) -> "Decoder":
        from ..fused.cpu.inference.decoding import Decoder

        return Decoder(spec, self._cpu_precision, self.threads)

    def dense(self, weights: Floats, bias: Floats | None = None) -> "Dense":
        from ..fused.cpu.inference.dense import Dense

        bias = np.zeros(len(weights), np.float32) if bias is None else bias
        return Dense(weights, bias, self._cpu_precision, self.threads)

    def maxout(self, block: MaxoutBlock) -> Callable[[Floats], Floats]:
        """With its layer norm."""
        weights, bias = param(block.maxout, "W").swapaxes(0, 1), param(block.maxout, "b").T
        dense = self.dense(weights.reshape(bias.size, -1), bias.ravel())
        gain, shift = param(block.norm, "G"), param(block.norm, "b")

        def forward(inputs: Floats) -> Floats:
            outputs = dense(inputs).reshape(len(inputs), *bias.shape).max(axis=1)
            outputs -= outputs.mean(axis=1, keepdims=True)
            outputs /= np.sqrt(np.square(outputs).mean(axis=1, keepdims=True) + _NORM_EPSILON)
            return outputs * gain + shift

        return forward

    @property
    def _cpu_precision(self) -> str:
        return "fp32" if self.is_gpu else self.window_precision


def param(node: Model, name: str) -> Floats:
    """A copy on the host."""
    return np.array(to_numpy(node.get_param(name)))

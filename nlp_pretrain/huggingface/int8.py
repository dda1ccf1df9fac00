"""Linear layers in int8, for fixed weights on a CPU. oneDNN, which is part of torch, multiplies the integers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..jit.arrays import Floats, round_up
from ..jit.compiling import inlined, kernel
from .hardware import cpu_has, has_int8

# Input channels whose peak is above this quantile of all peaks are outliers.
_OUTLIER_QUANTILE = 0.9
# Below 1, because moving all of an outlier's excess into the weights would quantise them too coarsely.
_MIGRATION_STRENGTH = 0.5
_INPUT_LIMIT = 127
_INPUT_ZERO = 128
# oneDNN compiles a kernel for each number of rows.
_ROW_MULTIPLE = 16


def quantize_linears(model: nn.Module, run: Callable[[nn.Module], object], dtype: torch.dtype) -> nn.Module:
    """Convert in place: the linear layers that `run` uses to int8, and the rest to `dtype`, which is fp32 or bf16."""
    for name, peaks in input_peaks(model, run).items():
        layer: Any = model.get_submodule(name)
        model.set_submodule(name, Int8Linear(layer.weight, layer.bias, peaks))
    return model.to(dtype)


def input_peaks(model: nn.Module, run: Callable[[nn.Module], object]) -> dict[str, Tensor]:
    """By the name of each linear layer that `run` uses: the largest magnitude in each of its input channels."""
    linears = {name: layer for name, layer in model.named_modules() if type(layer) is nn.Linear}
    peaks: dict[nn.Module, Tensor] = {}

    def record_peaks(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        peak = inputs[0].detach().flatten(0, -2).abs().amax(dim=0)
        peaks[layer] = torch.maximum(peak, peaks.get(layer, peak))

    hooks = [layer.register_forward_pre_hook(record_peaks) for layer in linears.values()]
    run(model)
    for hook in hooks:
        hook.remove()
    return {name: peaks[layer] for name, layer in linears.items() if layer in peaks}


class Int8Linear(nn.Module):
    """Y = X W' + b, with a scale for each row of X and each row of W.

    A row's channels share its scale, so outlier channels are first scaled down, as in SmoothQuant:
    `X W' = (X * s) (W / s)'`, with `s = min(1, quantile(peaks) / peaks) ** _MIGRATION_STRENGTH`.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, peaks: Tensor) -> None:
        super().__init__()
        smoothing = (peaks.quantile(_OUTLIER_QUANTILE).clamp(min=1e-3) / peaks).clamp(max=1) ** _MIGRATION_STRENGTH
        weight = weight.detach() / smoothing
        self._smoothing = smoothing.numpy()
        # Without VNNI, pairs of products are summed in 16 bits, which weights of 8 bits would overflow.
        limit = 127 if cpu_has("avx512_vnni", "avx_vnni") else 63
        self._scales = weight.abs().amax(dim=1).clamp(min=1e-30) / limit
        self._zero_points = torch.zeros(len(weight), dtype=torch.int32)
        integers = (weight / self._scales[:, None]).round().to(torch.int8)
        self._is_fast = has_int8()
        self._integers = torch.ops.onednn.qlinear_prepack(integers, None) if self._is_fast else integers.float()
        self._bias = np.zeros(len(weight), np.float32) if bias is None else bias.detach().numpy()
        # Some models, such as T5, look at the type of a layer's weights.
        self.weight = nn.Parameter(torch.empty(0), requires_grad=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.of_rows(inputs.reshape(-1, inputs.shape[-1])).view(*inputs.shape[:-1], -1)

    def of_rows(self, rows: Tensor) -> Tensor:
        rows = rows.detach().contiguous()
        integers = np.empty((round_up(len(rows), _ROW_MULTIPLE), rows.shape[1]), np.uint8)
        integers[len(rows) :] = _INPUT_ZERO
        scales = np.empty(len(rows), np.float32)
        _quantize_rows(_bits(rows), self._smoothing, integers, scales)
        outputs = self._multiply(torch.from_numpy(integers), rows.dtype)[: len(rows)]
        _scale_and_add(_bits(outputs), scales, self._bias)
        return outputs

    def _multiply(self, integers: Tensor, dtype: torch.dtype) -> Tensor:
        if not self._is_fast:
            return ((integers.float() - _INPUT_ZERO) @ self._integers.T * self._scales).to(dtype)
        weights = self._integers, self._scales, self._zero_points
        outputs: Tensor = torch.ops.onednn.qlinear_pointwise(
            integers, 1.0, _INPUT_ZERO, *weights, None, 1.0, 0, dtype, "none", [], ""
        )
        return outputs


def _bits(tensor: Tensor) -> NDArray[Any]:
    """NumPy has no bf16. It is the upper half of an fp32, so kernels take either one as unsigned integers."""
    return tensor.view(torch.uint16 if tensor.dtype == torch.bfloat16 else torch.uint32).numpy()


@inlined
def _to_float(bits: Any, shift: int) -> Any:
    return np.uint32(bits << shift).view(np.float32)


@kernel
def _quantize_rows(inputs: NDArray[Any], smoothing: Floats, integers: NDArray[np.uint8], scales: Floats) -> None:
    """`inputs * smoothing = (integers - _INPUT_ZERO) * scales[:, None]`, to the nearest integer."""
    shift = 32 - 8 * inputs.itemsize
    for row in range(inputs.shape[0]):
        # Magnitudes are ordered as their bits are, NaN last, and the maximum of integers is vectorised.
        peak_bits = np.uint32(0)
        for column in range(inputs.shape[1]):
            value = _to_float(inputs[row, column], shift) * smoothing[column]
            peak_bits = max(peak_bits, np.float32(abs(value)).view(np.uint32))
        peak = np.uint32(peak_bits).view(np.float32)
        scales[row] = peak / np.float32(_INPUT_LIMIT)
        factor = np.float32(_INPUT_LIMIT) / max(peak, np.float32(1e-30))
        for column in range(inputs.shape[1]):
            value = _to_float(inputs[row, column], shift) * smoothing[column]
            integers[row, column] = np.int32(value * factor + np.float32(_INPUT_ZERO + 0.5))


@kernel
def _scale_and_add(outputs: NDArray[Any], scales: Floats, bias: Floats) -> None:
    """`outputs = outputs * scales[:, None] + bias`, in place."""
    shift = 32 - 8 * outputs.itemsize
    half = (1 << shift) >> 1
    for row in range(outputs.shape[0]):
        scale = scales[row]
        for column in range(outputs.shape[1]):
            value = np.float32(_to_float(outputs[row, column], shift) * scale + bias[column])
            outputs[row, column] = np.uint32(value.view(np.uint32) + half) >> shift

"""Stand-ins for torch's linear and dropout layers, for training in small batches on a CPU.

Under autocast, each step allocates three copies of each weight matrix: in bf16, and its gradient in bf16 and in fp32.
Touching that fresh memory takes about as long as the step's arithmetic, so these layers keep their buffers.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


@contextmanager
def cpu_layers(model: nn.Module, dtype: torch.dtype) -> Iterator[None]:
    """Swap the model's layers for a while. Its parameters stay the same objects, with the same names."""
    originals = dict(model.named_modules(remove_duplicate=False))
    scratch: dict[torch.Size, Tensor] = {}
    swapped: dict[str, nn.Module] = {}
    for name, layer in originals.items():
        if type(layer) is nn.Linear and layer.weight.requires_grad:
            swapped[name] = _BufferedLinear(layer, dtype, scratch)
        elif type(layer) is nn.Dropout:
            swapped[name] = _ShortDropout(layer.p)
    try:
        for name, layer in swapped.items():
            model.set_submodule(name, layer)
        yield
    finally:
        for name in swapped:
            model.set_submodule(name, originals[name])


class _BufferedLinear(nn.Module):
    def __init__(self, linear: nn.Linear, dtype: torch.dtype, scratch: dict[torch.Size, Tensor]) -> None:
        super().__init__()
        self.weight = linear.weight
        self.bias = linear.bias
        self.gradient = torch.empty_like(self.weight)
        self.cast = self.weight.detach().to(dtype)
        # For the weights' gradient in `dtype`. Layers of one shape share it.
        self.scratch = scratch.setdefault(self.cast.shape, torch.empty_like(self.cast))

    def forward(self, inputs: Tensor) -> Tensor:
        if self.cast.dtype != self.weight.dtype:
            self.cast.copy_(self.weight.detach())
        # Reshaped out here, since a model may change the outputs in place, which is refused for a Function's own view.
        rows = inputs.to(self.cast.dtype).reshape(-1, inputs.shape[-1])
        outputs: Tensor = _LinearFunction.apply(rows, self.weight, self.bias, self)
        return outputs.view(*inputs.shape[:-1], outputs.shape[-1])


class _LinearFunction(torch.autograd.Function):
    """Y = X W' + b. It writes dW = dY' X to `weight.grad` itself, since autograd would copy a buffer that we keep."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, layer: _BufferedLinear) -> Tensor:
        context.save_for_backward(inputs)
        context.layer = layer
        return nn.functional.linear(inputs, layer.cast, None if bias is None else bias.to(inputs.dtype))

    @staticmethod
    def backward(context: Any, d_outputs: Tensor) -> tuple[Tensor | None, None, Tensor | None, None]:
        layer = context.layer
        (inputs,) = context.saved_tensors
        torch.mm(d_outputs.T, inputs, out=layer.scratch)
        if layer.weight.grad is None:
            layer.weight.grad = layer.gradient.copy_(layer.scratch)
        else:
            layer.weight.grad += layer.scratch
        d_inputs = d_outputs @ layer.cast if context.needs_input_grad[0] else None
        d_bias = d_outputs.sum(dim=0, dtype=torch.float32) if context.needs_input_grad[2] else None
        return d_inputs, None, d_bias, None


class _ShortDropout(nn.Dropout):
    """It draws four numbers of 16 bits at a time, which is several times as fast as torch's Bernoulli sampler."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training or not 0 < self.p < 1:
            return super().forward(inputs)
        bits = torch.empty(inputs.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        is_kept = bits[: inputs.numel()].view(inputs.shape) >= int(self.p * 2**16) - 2**15
        return inputs * is_kept / (1 - self.p)

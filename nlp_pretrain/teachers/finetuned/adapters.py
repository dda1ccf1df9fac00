"""LoRA (Hu et al., 2021) over weights in int8, for fine-tuning on a CPU.

The weights get no gradient and no Adam, and both remaining products are in int8, so a step is several times as fast.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ...huggingface.int8 import Int8Linear, input_peaks

_RANK = 16
_SCALE = 2.0
# An adapter's learning rate, against that of the weights which it stands for.
RATE_FACTOR = 10.0


@contextmanager
def low_rank_adapters(model: nn.Module, run: Callable[[nn.Module], object]) -> Iterator[None]:
    """Swap the linear layers that `run` uses. At the end they are put back, with what was learned added to them."""
    adapters = {
        name: _Adapter(model.get_submodule(name), peaks)  # type: ignore[arg-type]
        for name, peaks in input_peaks(model, run).items()
    }
    linears = {name: model.get_submodule(name) for name in adapters}
    try:
        for name, adapter in adapters.items():
            model.set_submodule(name, adapter)
        yield
    finally:
        for name, linear in linears.items():
            linear.get_parameter("weight").detach().addmm_(
                adapters[name].lora_up.detach(), adapters[name].lora_down.detach(), alpha=_SCALE
            )
            model.set_submodule(name, linear)


def is_adapter(parameter_name: str) -> bool:
    return ".lora_" in parameter_name


class _Adapter(nn.Module):
    """Y = X (W + s B A)' + b, with A of (rank, n_inputs) and B of (n_outputs, rank), which starts at zero."""

    def __init__(self, linear: nn.Linear, peaks: Tensor) -> None:
        super().__init__()
        n_outputs, n_inputs = linear.weight.shape
        self.product = Int8Linear(linear.weight, linear.bias, peaks)
        self.transposed = Int8Linear(linear.weight.T.contiguous(), None, torch.ones(n_outputs))
        self.weight = self.product.weight
        self.lora_down = nn.Parameter(torch.empty(_RANK, n_inputs).uniform_(-1, 1) / math.sqrt(n_inputs))
        self.lora_up = nn.Parameter(torch.zeros(n_outputs, _RANK))

    def forward(self, inputs: Tensor) -> Tensor:
        # Reshaped out here, since a model may change the outputs in place, which is refused for a Function's own view.
        rows = inputs.reshape(-1, inputs.shape[-1])
        outputs: Tensor = _AdapterFunction.apply(rows, self.lora_down, self.lora_up, self)
        return outputs.view(*inputs.shape[:-1], -1)


class _AdapterFunction(torch.autograd.Function):
    """With H = s X A':  Y = X W' + b + H B',  dB = dY' H,  dH = s dY B,  dA = dH' X,  dX = dY W + dH A."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, down: Tensor, up: Tensor, layer: _Adapter) -> Tensor:
        hidden = _SCALE * (inputs @ down.T)
        context.save_for_backward(inputs, hidden, down, up)
        context.layer = layer
        return layer.product.of_rows(inputs).addmm_(hidden, up.T).detach()

    @staticmethod
    def backward(context: Any, d_outputs: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None]:
        inputs, hidden, down, up = context.saved_tensors
        d_hidden = _SCALE * (d_outputs @ up)
        d_inputs = None
        if context.needs_input_grad[0]:
            d_inputs = context.layer.transposed.of_rows(d_outputs).addmm_(d_hidden, down)
        return d_inputs, d_hidden.T @ inputs, d_outputs.T @ hidden, None

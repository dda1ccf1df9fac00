"""The building blocks of the GPU's ops: cuBLAS for gemms, and a kernel for each pass between them.

Only the gemms' operands are cast to the device's precision. Everything else is fp32.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from thinc.api import Model

from ....jit.arrays import Floats, Ints
from ...parameters import Parameters
from ..buffers import Buffers
from ..dropout import RowDropout
from ..specs import MaxoutBlock
from .device import CudaDevice, Operand

# The buffer that all layers share for their widest arrays, which are dead before the next layer needs it.
WIDE = "wide"
# Memory is left for so many copies of the parameters, which updating and saving them may need.
_SPARE_COPIES = 3


class Residual(NamedTuple):
    """Output row i gets `rows[starts[i]]` added, if that start is below `n_rows`."""

    rows: Floats | None
    n_rows: int
    starts: Ints | None


NO_RESIDUAL = Residual(None, 0, None)


class CudaOps:
    """A shard's gradients stay here until `add_gradients`, so one that runs out of memory leaves no trace."""

    def __init__(self, device: CudaDevice, parameters: Parameters) -> None:
        self.device = device
        self.buffers = Buffers(self._allocate)
        self._parameters = parameters
        # All three are laid out like the store. A gradient is either a gemm's result, or a sum in fixed point.
        self._half_values = device.xp.zeros(parameters.size, np.uint16)
        self._gemm_gradients = device.xp.zeros(parameters.size, np.float32)
        self._fixed_gradients = device.xp.zeros(parameters.size, np.uint64)
        self.values = self._matrices(parameters.values)
        self.fixed_gradients = self._matrices(self._fixed_gradients)
        self._half_weights = self._matrices(self._half_values)
        self._weight_gradients = self._matrices(self._gemm_gradients)

    def cast_weights(self) -> None:
        """Update the 16-bit copy of the parameters."""
        device = self.device
        size = self._parameters.size
        if device.precision != "fp32":
            device.for_items("cast", size, self._parameters.values, size, device.format, self._half_values)

    def add_gradients(self, scale: float) -> None:
        """Add the shard's gradients to the store's, times `scale` and with the loss scale removed."""
        size = self._parameters.size
        self.device.for_items(
            "add_gradients",
            size,
            self._gemm_gradients,
            self._fixed_gradients,
            size,
            float(scale),
            self.device.loss_scale_level,
            self._parameters.gradients,
        )

    def discard_shard(self) -> None:
        """Drop an unfinished shard's gradients, and free its memory."""
        self.buffers.clear()
        self._fixed_gradients.fill(0)

    def cast(self, name: Hashable, values: Floats) -> Operand:
        """The values as a gemm's operand, in the buffer of that name."""
        out = self.buffers.get(name, values.shape, self.device.operand_type)
        self.device.for_items("cast", values.size, values, values.size, self.device.format, out)
        return out

    def windows(self, name: Hashable, inputs: Floats, starts: Ints, size: int) -> Operand:
        """An operand whose row i is the `size` input rows from `starts[i]` on, side by side."""
        device = self.device
        n_rows = len(starts)
        n_inputs, width = inputs.shape
        out = self.buffers.get(name, (n_rows, size * width), device.operand_type)
        device.for_rows("windows", n_rows, inputs, n_inputs, starts, n_rows, size, width, device.format, out)
        return out

    def mask_rows(self, states: Floats, tokens: Ints, dropout: RowDropout) -> None:
        """In place: apply dropout, and zero the rows of padding."""
        n_rows, width = states.shape
        self.device.for_rows(
            "mask_rows", n_rows, states, tokens, dropout.rows, dropout.key, dropout.rate, n_rows, width
        )

    def multiply(self, node: Model, inputs: Operand, out: Floats) -> Floats:
        """out = inputs @ W.T"""
        return self.device.gemm(inputs, self._weights(node), out, transpose_b=True)

    def backprop_weights(self, node: Model, d_out: Operand, inputs: Operand) -> None:
        """dW = d_out.T @ inputs"""
        self.device.gemm(d_out, inputs, self._weight_gradients[node.id, "W"], transpose_a=True)

    def backprop_multiply(self, node: Model, d_out: Operand, inputs: Operand, d_inputs: Floats) -> Floats:
        """Both dW, and d_inputs = d_out @ W."""
        self.backprop_weights(node, d_out, inputs)
        return self.device.gemm(d_out, self._weights(node), d_inputs)

    def linear(self, node: Model, inputs: Operand, name: Hashable) -> Floats:
        """inputs @ W.T + b, in the buffer of that name."""
        bias = self.values[node.id, "b"]
        outputs = self.multiply(node, inputs, self.buffers.get(name, (len(inputs), bias.size)))
        outputs += bias
        return outputs

    def backprop_linear(self, node: Model, d_out: Floats, inputs: Operand, d_inputs: Floats) -> Floats:
        """dW, db, and d_inputs = d_out @ W."""
        device = self.device
        operand = self.buffers.get("d_wide", d_out.shape, device.operand_type)
        d_bias = self.fixed_gradients[node.id, "b"]
        device.for_strips("cast_and_sum", len(d_out), d_out, *d_out.shape, device.format, operand, d_bias)
        return self.backprop_multiply(node, operand, inputs, d_inputs)

    def maxout(
        self, block: MaxoutBlock, inputs: Operand, dropout: RowDropout, residual: Residual = NO_RESIDUAL
    ) -> tuple[Floats, Callable[[Floats, Floats], Floats]]:
        """A maxout block. Its backward pass takes the outputs' gradient, and the array to write the inputs' to."""
        device = self.device
        name = block.maxout.id
        keys = (name, "b"), (block.norm.id, "G"), (block.norm.id, "b")
        bias, gain, shift = (self.values[key] for key in keys)
        n_rows = len(inputs)
        width, n_pieces = block.n_units, block.n_pieces
        pieces = self.multiply(block.maxout, inputs, self.buffers.get(WIDE, (n_rows, bias.size)))
        outputs = self.buffers.get((name, "outputs"), (n_rows, width))
        state = _MaxoutArguments(
            rows=dropout.rows,
            key=dropout.key,
            rate=dropout.rate,
            n_rows=n_rows,
            n_pieces=n_pieces,
            width=width,
            winners=self.buffers.get((name, "winners"), (n_rows, width), np.uint8),
            normalized=self.buffers.get((name, "normalized"), (n_rows, width)),
            inverse_std=self.buffers.get((name, "inverse_std"), (n_rows,)),
            slopes=self.buffers.get((name, "slopes"), (n_rows, width)) if block.is_mish else None,
        )
        device.for_rows("maxout_norm", n_rows, pieces, bias, gain, shift, *residual, *state, outputs)

        def backprop(d_outputs: Floats, d_inputs: Floats) -> Floats:
            d_pieces = self.buffers.get("d_wide", (n_rows, bias.size), device.operand_type)
            d_bias, d_gain, d_shift = (self.fixed_gradients[key] for key in keys)
            device.for_strips(
                "backprop_maxout_norm",
                n_rows,
                d_outputs,
                gain,
                *state,
                device.format,
                d_pieces,
                d_bias,
                d_gain,
                d_shift,
            )
            return self.backprop_multiply(block.maxout, d_pieces, inputs, d_inputs)

        return outputs, backprop

    def _weights(self, node: Model) -> Operand:
        return (self.values if self.device.precision == "fp32" else self._half_weights)[node.id, "W"]

    def _matrices(self, flat: NDArray[Any]) -> dict[tuple[int, str], NDArray[Any]]:
        """Each tensor's view as a matrix, by its node's id and its key."""
        tensors = self._parameters.tensors
        return {(each.node.id, each.key): flat[each.span].reshape(-1, each.shape[-1]) for each in tensors}

    def _allocate(self, size: int, dtype: DTypeLike) -> NDArray[Any]:
        if size * np.dtype(dtype).itemsize + _SPARE_COPIES * self._gemm_gradients.nbytes > self.device.free_bytes():
            raise MemoryError("out of memory for the fused engine's buffers")
        return self.device.xp.empty(size, dtype)


class _MaxoutArguments(NamedTuple):
    """The arguments that `maxout_norm` and `backprop_maxout_norm` share, in their order."""

    rows: Ints
    key: int
    rate: float
    n_rows: int
    n_pieces: int
    width: int
    winners: NDArray[np.uint8]
    normalized: Floats
    inverse_std: Floats
    slopes: Floats | None

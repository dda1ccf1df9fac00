"""The fused network's ops on a GPU: cuBLAS for products, and a kernel for each pass between them.

Only the products' operands are narrowed to the card's precision. All else is fp32.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from thinc.api import Model

from ....objectives import Patch
from ...parameters import Parameters
from ..buffers import Buffers
from ..dropout import Drop, no_drop
from ..network import Step
from ..recognise import Architecture, Block
from .device import Array, CudaDevice
from .shards import RowInputs

_AS_THEY_ARE, _FIRST_TRANSPOSED, _SECOND_TRANSPOSED = (False, False), (True, False), (False, True)
# Memory is left for so many copies of the parameters, which updating and saving them may need.
_SPARE_COPIES = 3


class CudaOps:
    """A shard's gradients stay here until `add_gradients`, so one that runs out of memory leaves no trace."""

    def __init__(self, card: CudaDevice, architecture: Architecture, parameters: Parameters) -> None:
        self._card, self._architecture, self._parameters = card, architecture, parameters
        self._buffers = Buffers(self._allocate)
        self._narrowed, self._products, self._fixed = (
            card.xp.zeros(parameters.size, dtype) for dtype in (np.uint16, np.float32, np.uint64)
        )
        # By node id and parameter, as matrices. Each weight has a narrowed copy, and a gradient in one of two forms.
        self._values, self._narrow, self._d_product, self._d_fixed = (
            {(each.node.id, each.key): flat[each.span].reshape(-1, each.shape[-1]) for each in parameters.tensors}
            for flat in (parameters.values, self._narrowed, self._products, self._fixed)
        )

    def refresh(self) -> None:
        card, store = self._card, self._parameters
        if card.precision != "fp32":
            card.for_items("narrow", store.size, store.values, store.size, card.format, self._narrowed)

    def add_gradients(self, scale: float) -> None:
        card, store = self._card, self._parameters
        own = self._products, self._fixed, store.size
        card.for_items("add_gradients", store.size, *own, float(scale), card.loss_level, store.gradients)

    def abandon(self) -> None:
        """Forget the shard in hand, and give its memory back."""
        self._buffers.clear()
        self._fixed.fill(0)

    def embed(self, block: Block, types: RowInputs, masks: Array) -> Step:
        card, static = self._card, self._architecture.static_vectors
        n_rows, (n_slots, width) = len(types.lookups[0][1]), masks.shape
        embedded = self._buffers.get("embedded", n_rows, n_slots * width)
        tables = [
            ((table.id, "E"), slot * width, (*lookup, masks[slot], n_rows, width, n_slots * width))
            for slot, (table, lookup) in enumerate(zip(self._architecture.tables, types.lookups, strict=True))
        ]
        for name, column, arguments in tables:
            card.for_rows("embed", n_rows, self._values[name], *arguments, embedded[0, column:])
        if static is not None and types.vectors:
            vectors = self._windows("vectors", *types.vectors, size=1)
            projected = self._multiply(static, vectors, self._buffers.get("projected", n_rows, width))
            card.xp.multiply(projected, masks[-1], out=embedded[:, -width:])
        outputs, backprop_block = self.block(block, embedded, no_drop(types.lookups[0][1]))

        def backprop(d_outputs: Array) -> None:
            d_embedded = backprop_block(d_outputs)
            for name, column, arguments in tables:
                card.for_rows("backprop_embed", n_rows, d_embedded[0, column:], *arguments, self._d_fixed[name])
            if static is not None:
                card.xp.multiply(d_embedded[:, -width:], masks[-1], out=projected)
                d_projected = self._operand("d_projected", projected)
                card.product(d_projected, vectors, self._d_product[static.id, "W"], _FIRST_TRANSPOSED)

        return outputs, backprop

    def spread(self, by_type: Array, types: Array, drop: Drop) -> Step:
        """Here a row's type is its own number, or -1."""

        def in_place(states: Array) -> Array:
            self._card.for_rows("spread", len(states), states, types, *drop.as_scalars(), *states.shape)
            return states

        return in_place(by_type), in_place

    def block(self, block: Block, inputs: Array, drop: Drop) -> Step:
        operand = self._operand((block.maxout.id, "operand"), inputs)
        outputs, backprop = self._maxout(block, operand, drop, (None, 0, None))
        return outputs, lambda d_outputs: backprop(d_outputs, inputs)

    def layer(self, block: Block, inputs: Array, starts: Array, drop: Drop) -> Step:
        size, (n_inputs, width) = 2 * self._architecture.window + 1, inputs.shape
        windows = self._windows((block.maxout.id, "operand"), inputs, starts, size)
        outputs, backprop_maxout = self._maxout(block, windows, drop, (inputs[size // 2 :], n_inputs, starts))

        def backprop(d_outputs: Array) -> Array:
            d_windows = backprop_maxout(d_outputs, self._buffers.get("wide", *windows.shape))
            shape = len(starts), size, width, n_inputs
            self._card.for_rows("backprop_windows", n_inputs, d_windows, d_outputs, starts, *shape, inputs)
            return inputs

        return outputs, backprop

    def linear(self, linear: Model, inputs: Array, patches: Sequence[Patch]) -> Step:
        """Here there is one patch, the whole output."""
        card, operand, bias = self._card, self._operand("last operand", inputs), self._values[linear.id, "b"]
        outputs = self._multiply(linear, operand, self._buffers.get("wide", len(inputs), bias.size))
        outputs += bias

        def backprop(d_outputs: list[Array]) -> Array:
            narrowed = self._buffers.get("d_wide", *outputs.shape, dtype=card.operand_type)
            written = card.format, narrowed, self._d_fixed[linear.id, "b"]
            card.for_strips("narrow_and_sum", len(outputs), d_outputs[0], *outputs.shape, *written)
            return self._backprop_multiply(linear, narrowed, operand, inputs)

        return [outputs], backprop

    def _maxout(self, block: Block, operand: Array, drop: Drop, residual: tuple[Any, ...]) -> tuple[Array, Any]:
        card, get, name = self._card, self._buffers.get, block.maxout.id
        small = (name, "b"), (block.norm.id, "G"), (block.norm.id, "b")
        bias, gain, shift = (self._values[each] for each in small)
        n_rows, (width, n_pieces) = len(operand), bias.shape
        pieces = self._multiply(block.maxout, operand, get("wide", n_rows, bias.size))
        outputs, normed = (get((name, part), n_rows, width) for part in ("outputs", "normed"))
        winners, deviations = get((name, "winners"), n_rows, width, dtype=np.uint8), get((name, "deviations"), n_rows)
        kept = *drop.as_scalars(), n_rows, n_pieces, width, winners, normed, deviations
        card.for_rows("maxout_norm", n_rows, pieces, bias, gain, shift, *residual, *kept, outputs)

        def backprop(d_outputs: Array, d_operand: Array) -> Array:
            d_pieces = get("d_wide", n_rows, bias.size, dtype=card.operand_type)
            sums = (self._d_fixed[each] for each in small)
            card.for_strips("backprop_maxout_norm", n_rows, d_outputs, gain, *kept, card.format, d_pieces, *sums)
            return self._backprop_multiply(block.maxout, d_pieces, operand, d_operand)

        return outputs, backprop

    def _multiply(self, node: Model, operand: Array, out: Array) -> Array:
        return self._card.product(operand, self._weights(node), out, _SECOND_TRANSPOSED)

    def _backprop_multiply(self, node: Model, d_out: Array, operand: Array, d_operand: Array) -> Array:
        self._card.product(d_out, operand, self._d_product[node.id, "W"], _FIRST_TRANSPOSED)
        return self._card.product(d_out, self._weights(node), d_operand, _AS_THEY_ARE)

    def _weights(self, node: Model) -> Array:
        return (self._values if self._card.precision == "fp32" else self._narrow)[node.id, "W"]

    def _operand(self, name: Any, values: Array) -> Array:
        out = self._buffers.get(name, *values.shape, dtype=self._card.operand_type)
        self._card.for_items("narrow", values.size, values, values.size, self._card.format, out)
        return out

    def _windows(self, name: Any, inputs: Array, starts: Array, size: int) -> Array:
        card, n_rows, (n_inputs, width) = self._card, len(starts), inputs.shape
        out = self._buffers.get(name, n_rows, size * width, dtype=card.operand_type)
        card.for_rows("windows", n_rows, inputs, n_inputs, starts, n_rows, size, width, card.format, out)
        return out

    def _allocate(self, size: int, dtype: Any) -> Array:
        if size * np.dtype(dtype).itemsize + _SPARE_COPIES * self._products.nbytes > self._card.free_bytes():
            raise MemoryError
        return self._card.xp.empty(size, dtype)

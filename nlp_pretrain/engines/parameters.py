"""The flat parameter store that engines and optimizers share."""

import copy
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from thinc.api import Model, NumpyOps, to_numpy
from thinc.backends import ParamServer

from ..jit.arrays import MAX_LANES, Floats, aligned_zeros, round_up
from .fused.cuda.device import CudaDevice

# Tensors' names start with this, or with their head's name. They are the keys of a stored state dict.
_ENCODER_NAME = "tok2vec"


def layer_names(node_names: Iterable[str]) -> Iterator[str]:
    """Names such as maxout2, which stay the same from one process to the next, unlike Thinc's ids."""
    seen: Counter[str] = Counter()
    for name in node_names:
        yield f"{name}{seen[name]}"
        seen[name] += 1


@dataclass(frozen=True)
class Tensor:
    """One parameter of a Thinc layer, and its place in the store."""

    index: int
    # Such as tok2vec.maxout2.W
    name: str
    node: Model
    # Its name in the layer, such as W.
    key: str
    shape: tuple[int, ...]
    span: slice

    def view(self, flat: Floats) -> Floats:
        """This tensor's part of any array that is laid out like the store."""
        return flat[self.span].reshape(self.shape)


class _HostCopies(ParamServer):
    """Holds the parameters of a layer on the host. One that has changed on the GPU is copied when it is next read."""

    def __init__(self, node: Model) -> None:
        super().__init__(
            {(node.id, key): node.get_param(key) for key in filter(node.has_param, node.param_names)},
            {(node.id, key): node.get_grad(key) for key in node.grad_names},
        )
        # By their key: the views on the GPU that are newer than their copies.
        self.changed: dict[str, Floats] = {}
        # Thinc has no public way to give a layer another server.
        node._params = self

    def get_param(self, model_id: int, name: str) -> Any:
        if (view := self.changed.get(name)) is not None:
            self.set_param(model_id, name, to_numpy(view))
        return super().get_param(model_id, name)

    def set_param(self, model_id: int, name: str, value: Any) -> None:
        super().set_param(model_id, name, value)
        self.changed.pop(name, None)


class Parameters:
    """Every parameter in one flat array, and its gradient in another. The Thinc layers hold views.

    On a GPU, a layer that spaCy keeps on the host, such as a bag of words or a parser's upper layer, holds a copy.
    Whatever changes `values` must then call `update_host_layers`.
    """

    def __init__(
        self, encoder: Model, heads: Mapping[str, Model], device: CudaDevice | None = None, *, is_copy: bool = False
    ) -> None:
        """A head may contain the encoder, as a custom objective does. `device` is a GPU that may run our kernels.

        A store that `is_copy` leaves the layers their own arrays.
        """
        self._is_copy = is_copy
        self.device = device
        # NumpyOps or CupyOps. Thinc's annotations for them reject NumPy's array types.
        self.ops: Any = encoder.ops
        self.shims = []
        self.tensors: list[Tensor] = []
        self.size = 0
        seen: set[int] = set()
        for prefix, model in [(_ENCODER_NAME, encoder), *heads.items()]:
            nodes = [node for node in model.walk() if id(node) not in seen]
            seen.update(map(id, nodes))
            for layer, node in zip(layer_names(node.name for node in nodes), nodes, strict=True):
                self.shims += node.shims
                for key in filter(node.has_param, node.param_names):
                    self._add(f"{prefix}.{layer}.{key}", node, key)
        self.values = self.zeros()
        self.gradients = self.zeros()
        # Whether each tensor has had a gradient. As in Thinc, one that has not is left alone, even by weight decay.
        self.reached = np.zeros(len(self.tensors), bool)
        on_host = [each for each in self.tensors if each.node.ops.device_type != self.ops.device_type and not is_copy]
        copies = {node: _HostCopies(node) for node in {tensor.node for tensor in on_host}}
        self._on_host = [(tensor, copies[tensor.node]) for tensor in on_host]
        self.copy_from_layers()

    def layer_sizes(self) -> dict[str, int]:
        sizes: Counter[str] = Counter()
        for tensor in self.tensors:
            sizes[tensor.name.rpartition(".")[0]] += math.prod(tensor.shape)
        return dict(sizes)

    def are_finite(self) -> bool:
        return bool(self.ops.xp.isfinite(self.values).all())

    def zeros(self) -> Floats:
        """A new array that is laid out like the store, on the same device."""
        return aligned_zeros(self.size) if self.ops.device_type == "cpu" else self.ops.alloc1f(self.size)

    def copy_from_layers(self) -> None:
        """Copy the layers' values in, and give them views. Needed after `from_bytes`, which gives them new arrays."""
        for tensor in self.tensors:
            view: Any = tensor.view(self.values)
            view[...] = self.ops.asarray(tensor.node.get_param(tensor.key))
            if not self._is_copy:
                tensor.node.set_param(tensor.key, view)
        self.update_host_layers()

    def update_host_layers(self) -> None:
        """Nothing is copied until a layer reads its parameters, so one that our kernels stand in for costs no wait."""
        for tensor, copies in self._on_host:
            copies.changed[tensor.key] = tensor.view(self.values)

    def host_twin(self) -> "Parameters":
        """A store of zeros on the host, with the same layout. No layer reads it."""
        twin = copy.copy(self)
        twin.device = None
        twin.ops = NumpyOps()
        twin.values = twin.zeros()
        twin.gradients = twin.zeros()
        twin.reached = np.zeros_like(self.reached)
        twin._on_host = []
        return twin

    @contextmanager
    def discarding_gradients(self) -> Iterator[None]:
        """On leaving the block, the gradients are zeroed and `reached` is restored."""
        reached = self.reached.copy()
        try:
            yield
        finally:
            self.gradients.fill(0)
            self.reached[:] = reached

    def find(self, node: Model, key: str) -> Tensor:
        return next(tensor for tensor in self.tensors if tensor.node is node and tensor.key == key)

    def _add(self, name: str, node: Model, key: str) -> None:
        shape = node.get_param(key).shape
        span = slice(self.size, self.size + math.prod(shape))
        self.tensors.append(Tensor(index=len(self.tensors), name=name, node=node, key=key, shape=shape, span=span))
        # Each tensor starts on a cache line, and can be read in whole vectors.
        self.size = round_up(span.stop, MAX_LANES)

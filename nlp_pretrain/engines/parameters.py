"""The parameter store that engines and optimizers share."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from thinc.api import Model

from .fused.cuda.device import CudaDevice

# In floats: each tensor starts on a cache line.
_ALIGNMENT = 16


def layer_names(node_names: Iterable[str]) -> Iterator[str]:
    """Names such as maxout2, which stay the same from one process to the next, unlike Thinc's ids."""
    seen: Counter[str] = Counter()
    for name in node_names:
        yield f"{name}{seen[name]}"
        seen[name] += 1


@dataclass(frozen=True)
class Tensor:
    index: int
    name: str
    node: Model
    key: str
    shape: tuple[int, ...]
    span: slice

    def of(self, flat: Any) -> Any:
        """This tensor's view of any array laid out like the store."""
        return flat[self.span].reshape(self.shape)


class Parameters:
    """Every parameter in one flat array, and its gradient in another. The Thinc layers hold views."""

    def __init__(self, tok2vec: Model, head: Model, card: CudaDevice | None = None) -> None:
        """`head` may contain `tok2vec`, as a user's objective does. `card` is a GPU that our kernels may run on."""
        self.card = card
        self.ops: Any = tok2vec.ops
        own = list(tok2vec.walk())
        groups = {"tok2vec": own, "head": [node for node in head.walk() if node not in own]}
        self.shims = [shim for nodes in groups.values() for node in nodes for shim in node.shims]
        self.tensors: list[Tensor] = []
        self.size = 0
        for group, nodes in groups.items():
            for layer, node in zip(layer_names(node.name for node in nodes), nodes, strict=True):
                for key in filter(node.has_param, node.param_names):
                    self._add(f"{group}.{layer}.{key}", node, key)
        self.values, self.gradients = self.zeros(), self.zeros()
        # As in Thinc, a tensor that no gradient has reached is left alone, even by weight decay.
        self.reached = np.zeros(len(self.tensors), bool)
        self.adopt()

    def layer_sizes(self) -> dict[str, int]:
        sizes: Counter[str] = Counter()
        for tensor in self.tensors:
            sizes[tensor.name.rpartition(".")[0]] += math.prod(tensor.shape)
        return dict(sizes)

    def are_finite(self) -> bool:
        return bool(self.ops.xp.isfinite(self.values).all())

    def zeros(self) -> Any:
        return aligned_zeros(self.size, np.float32) if self.ops.device_type == "cpu" else self.ops.alloc1f(self.size)

    def adopt(self) -> None:
        """Take over the layers' current values. Needed after `from_bytes`, which gives them new arrays."""
        for tensor in self.tensors:
            view = tensor.of(self.values)
            view[...] = tensor.node.get_param(tensor.key)
            tensor.node.set_param(tensor.key, view)

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Gradients that are made in here leave no trace."""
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
        self.tensors.append(Tensor(len(self.tensors), name, node, key, shape, span))
        self.size = -(-span.stop // _ALIGNMENT) * _ALIGNMENT


def aligned_zeros(size: int, dtype: Any) -> Any:
    raw = np.zeros(size * np.dtype(dtype).itemsize + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + len(raw) - 64].view(dtype)

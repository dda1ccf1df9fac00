"""What the specs of components that label tokens or spans have in common, and what a device runs them with."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from thinc.api import Model

from ....annotation.columns import LabelledBatch
from ....annotation.gold import Gold
from ....errors import PretrainError
from ....jit.arrays import Floats
from ..matching import UnsupportedModel, layer_kind
from ..specs import DropoutSite

Op = TypeVar("Op")

# The target of a token whose label is not known.
UNKNOWN = -1
# Fills a component's columns for a text that is not annotated for it.
ABSENT = int(np.iinfo(np.int32).min)


class TokenComponent(ABC):
    # The component's own encoder, or a listener.
    tok2vec: Model
    # Of its targets, for each token.
    n_columns = 1
    dropouts: Sequence[DropoutSite] = ()

    def __init__(self, pipe: Any) -> None:
        """A subclass raises `UnsupportedModel` unless the component has the stock architecture."""
        self.pipe = pipe

    @abstractmethod
    def targets(self, gold: Gold) -> ArrayLike | None:
        """(n_columns, n_tokens), or None if the text is not annotated for the component."""

    def new_label_error(self, label: object) -> PretrainError:
        name = self.pipe.name
        return PretrainError(
            f"The {name} component has met a new label, {label}, from an augmenter or a component before it.\n"
            f"Give it all its labels in [initialize.components.{name}], or have one example of each."
        )


class ComponentEngine(Protocol):
    """An encoder and the components on it, on one device. For each batch, its methods are called in this order."""

    def forward(self, batch: LabelledBatch) -> None:
        """Run the encoder forward, and the components and any cloze head both ways."""

    def states(self) -> Floats:
        """(n_tokens, width): a copy of the encoder's output, on its device."""

    def backward(self, d_states: Floats | None) -> None:
        """Add the gradients to the store's. `d_states` is from whatever has used `states`."""

    def loss(self) -> float:
        """The sum over the components and the cloze head. On a GPU, only this waits."""


def op_for(spec: TokenComponent, table: Mapping[type, Op]) -> Op:
    """The entry of a device's table for a base class of the spec."""
    return next(op for kind, op in table.items() if isinstance(spec, kind))


def layers_of(node: Model, kind: str, *kinds: str | None) -> list[Model]:
    """A layer's children, if it and they are of these kinds. None stands for any kind."""
    found = [layer_kind(layer) for layer in node.layers]
    is_match = len(found) == len(kinds) and all(
        each in (None, actual) for each, actual in zip(kinds, found, strict=True)
    )
    if layer_kind(node) != kind or not is_match:
        raise UnsupportedModel("its architecture is not a stock one")
    return node.layers

"""What the specs of components that label tokens or spans have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from thinc.api import Model

from ....data.annotation.alignment import Gold
from ....errors import PretrainError
from ..matching import UnsupportedModel, layer_kind
from ..specs import DropoutSite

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


def layers_of(node: Model, kind: str, *kinds: str | None) -> list[Model]:
    """A layer's children, if it and they are of these kinds. None stands for any kind."""
    found = [layer_kind(layer) for layer in node.layers]
    is_match = len(found) == len(kinds) and all(
        each in (None, actual) for each, actual in zip(kinds, found, strict=True)
    )
    if layer_kind(node) != kind or not is_match:
        raise UnsupportedModel("its architecture is not a stock one")
    return node.layers

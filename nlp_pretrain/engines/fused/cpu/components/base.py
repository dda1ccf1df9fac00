"""What the engine asks of a component's op."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .....jit.arrays import Floats, Ints
from ..packer import Packed
from ..shards import Shard


class Texts(NamedTuple):
    """A shard's texts, as one component sees them. Its tokens are numbered from 0, as the rows of its states are."""

    # Length-prefixed: 0, 1, 2, ...
    tokens: Ints
    # Length-prefixed: each text's first token. The last one's end follows them.
    bounds: Ints
    # (tokens, columns), for all the components. This one's start at `first_column`.
    targets: NDArray[np.int32]
    first_column: int
    # One number, to which the op adds its loss. As in spaCy, that is the squared norm of the scores' gradient.
    loss: NDArray[np.float64]


class ComponentOp(Protocol):
    packed: list[Packed]

    def record(self, shard: Shard, texts: Texts, states: Floats, d_states: Floats) -> None:
        """Record the forward pass, the loss, and the backward pass, which adds to `d_states`."""

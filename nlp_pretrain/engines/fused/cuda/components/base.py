"""What the engine asks of a component's op."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .....jit.arrays import Floats, Ints
from ..device import Operand
from ..shards import Shard

# The names of buffers that all ops share, since the engine has read them before the next op runs.
SCORES = "scores"
ROW_LOSSES = "row_losses"
D_STATES = "component's d_states"


class Texts(NamedTuple):
    """A batch's texts on the GPU, as one component sees them."""

    # (n_texts,): where each ends.
    ends: Ints
    # (n_tokens, width): the encoder's output, and the same as a gemm's operand.
    states: Floats
    operand: Operand
    # A row of `n_columns` for each token. It is flat, and starts at this component's first column.
    targets: NDArray[np.int32]
    n_columns: int


class ComponentOp(Protocol):
    def train(self, shard: Shard, texts: Texts) -> tuple[Floats, Floats]:
        """Run both passes. Returns a loss for each scored row, and the states' gradient times the loss scale."""

"""Importance sampling of a shard's tiles for the backward pass.

Most of the gradient is in a few rows: those near a masked token, or those that the model gets wrong. A tile whose
gradient has a norm n below a threshold T is kept with probability n / T, and then scaled by T / n, so the mean is
unchanged. That adds n * (T - n) to the variance, where the batch's own is about the sum of n^2.
"""

import numpy as np

from .....jit.compiling import inlined
from ...dropout import RowDropout
from ..rows import dropout_state, uniform_draw
from .matrix import N_KEPT, N_TILES, SavedActivations

# T, as a share of the mean norm. The variance rises by at most a quarter of its square, and typically by 2 to 3%.
SAMPLING_THRESHOLD = 0.8


@inlined
def sample_tiles(saved: SavedActivations, dropout: RowDropout, unused_unit: int, share: float) -> None:
    """`saved.kept_weights` holds each tile's norm, or -1 if it must be kept. They are replaced by the sample's weights.

    T is `share` times their mean. The draws are those of the layer's dropout, for a unit that it doesn't have.
    """
    norms = saved.kept_weights
    n_tiles = saved.header[N_TILES]
    total = np.float32(0)
    for t in range(n_tiles):
        if norms[t] != -1:
            total += norms[t]
    threshold = np.float32(share) * total / np.float32(n_tiles)
    n_kept = 0
    for t in range(n_tiles):
        weight = np.float32(1)
        # False for NaN, which must reach the weights' gradient.
        if 0 <= norms[t] < threshold:
            if uniform_draw(dropout_state(dropout, saved.tile_bounds[t]), unused_unit) * threshold >= norms[t]:
                continue
            weight = threshold / norms[t]
        saved.kept_tiles[n_kept] = t
        saved.kept_weights[n_kept] = weight
        n_kept += 1
    saved.header[N_KEPT] = n_kept

"""Laying out some rows of a batch's padded matrix, for the ops.

The host must know every gemm's shape without waiting for the GPU. So only the last layer is pruned to the scored rows,
and those are listed in an array with room to spare.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from ....data.batch import Batch
from ....jit.arrays import Floats, Ints
from ..buffers import Buffers
from ..dropout import Dropout
from ..network import ReceptiveField
from ..specs import DropoutSite, NetworkSpec
from .device import CudaDevice
from .tokens import Tokens

# Fewer than one batch in 10^12 masks more tokens than this allows for. Those beyond it would go unscored.
_SPARE_DEVIATIONS = 8
_SPARE_ROWS = 16


@dataclass(frozen=True, kw_only=True)
class Shard:
    batch: Batch
    field: ReceptiveField
    dropout: Dropout
    buffers: Buffers
    # For each row that the first layer reads: its token (-1 for padding), that token's input word, whether a space
    # follows it, and whether it starts a text.
    tokens: Ints
    words: Ints
    spaces: Ints
    is_first: Ints
    # For each row that the last layer writes, its token, or -1 for a spare row.
    scored_tokens: Ints

    def fork(self, states: Floats, count: int) -> tuple[list[Floats], Callable[[list[Floats]], Floats]]:
        copies = [self.buffers.get(("fork", index), states.shape) for index in range(count)]
        for copy in copies:
            copy[...] = states

        def backprop(d_copies: list[Floats]) -> Floats:
            total, *others = d_copies
            for other in others:
                total += other
            return total

        return copies, backprop


def draw_dropout(
    device: CudaDevice, spec: NetworkSpec, seed: int, *, is_train: bool, more_sites: Sequence[DropoutSite] = ()
) -> Dropout:
    """A batch's dropout, with the embeddings' masks on the GPU."""
    dropout = Dropout(spec, more_sites)
    dropout.draw(seed, is_train)
    dropout.embedding_masks = device.upload(dropout.embedding_masks, np.float32)
    return dropout


class ShardBuilder:
    def __init__(self, device: CudaDevice, spec: NetworkSpec, buffers: Buffers, *, only_masked: bool) -> None:
        self._device = device
        self._buffers = buffers
        self._only_masked = only_masked
        self._padding = spec.receptive_field
        self._gap = spec.gap
        # For each layer, how many rows at either end of the shard the layers before it have used up.
        self._margins = list(accumulate((layer.receptive_field for layer in spec.layers[:-1]), initial=0))
        # Ranges of rows are views of this.
        self._arange = device.xp.arange(0, dtype=np.int64)

    def build(self, batch: Batch, tokens: Tokens, rows: range, dropout: Dropout) -> Shard:
        """The shard that scores these rows of the padded matrix."""
        device = self._device
        padding = self._padding
        first = rows.start - padding
        stop = rows.stop + padding
        n_rows = stop - first
        row_tokens, words, spaces, is_first = device.xp.empty((4, n_rows), np.int64)
        device.for_items(
            "lay_out",
            n_rows,
            tokens.ends,
            len(tokens.ends),
            self._gap,
            # The kernel puts one gap before the first text.
            first - (padding - self._gap),
            n_rows,
            tokens.inputs,
            tokens.spaces,
            row_tokens,
            words,
            spaces,
            is_first,
        )

        expected = len(rows) * (batch.mask_rate if self._only_masked else 1)
        max_scored = min(len(rows), int(expected + _SPARE_DEVIATIONS * math.sqrt(expected)) + _SPARE_ROWS)
        scored_rows, scored_starts, scored_tokens = device.xp.empty((3, max_scored), np.int64)
        device.launch(
            "choose_rows",
            1,
            row_tokens[padding:],
            len(rows),
            tokens.masked if self._only_masked else None,
            rows.start,
            max_scored,
            scored_rows,
            scored_starts,
            scored_tokens,
        )

        if len(self._arange) < stop:
            self._arange = device.xp.arange(2 * stop, dtype=np.int64)
        input_rows = [self._arange[first + margin : stop - margin] for margin in self._margins]
        starts = [self._arange[: len(output_rows)] for output_rows in input_rows[1:]]
        return Shard(
            batch=batch,
            field=ReceptiveField(rows=[*input_rows, scored_rows], starts=[*starts, scored_starts]),
            dropout=dropout,
            buffers=self._buffers,
            tokens=row_tokens,
            words=words,
            spaces=spaces,
            is_first=is_first,
            scored_tokens=scored_tokens,
        )

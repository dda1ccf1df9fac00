"""One layer of `MaxoutWindowEncoder` or `MishWindowEncoder`."""

from .....jit.arrays import Floats, Ints
from ...network import Backprop
from ...specs import MaxoutWindow
from ..rows import zero_beyond
from ..shards import Shard
from .base import Context
from .maxout import PackedMaxout


class MaxoutWindowOp:
    def __init__(self, spec: MaxoutWindow, context: Context) -> None:
        layers = context.network.layers
        self._separates_texts = spec.separates_texts
        self._is_first = spec is layers[0]
        # Masked tokens are seldom adjacent, so in the last layer Winograd's tiles would be mostly empty.
        has_sparse_rows = spec is layers[-1] and context.only_masked
        use_winograd = spec.receptive_field == 1 and not has_sparse_rows
        self._maxout = PackedMaxout(context.packer, spec.block, radius=spec.receptive_field, use_winograd=use_winograd)
        self.packed = self._maxout.packed

    def forward(self, shard: Shard, inputs: Floats, *, rows: Ints, starts: Ints) -> tuple[Floats, Backprop]:
        # Only the first layer's inputs have rows of zeros. Each layer then writes to the padding too.
        tokens = shard.tokens if self._is_first else shard.tokens[:0]
        outputs, backprop_block = self._maxout.forward(shard, inputs, rows=rows, starts=starts, tokens=tokens)
        if self._separates_texts:
            return outputs, backprop_block
        shard.record(zero_beyond(outputs, rows, shard.ends))

        def backprop(d_outputs: Floats) -> Floats:
            shard.record(zero_beyond(d_outputs, rows, shard.ends))
            return backprop_block(d_outputs)

        return outputs, backprop

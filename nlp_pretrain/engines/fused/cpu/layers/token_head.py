"""A head on each scored token's state. Each term of the loss computes only its own rows and columns."""

from collections.abc import Callable

import numpy as np

from .....jit.arrays import Floats
from .....jit.calls import Call
from .....objectives import Targets
from ...specs import TokenHead
from ..folding import fold_unseen_classes
from ..losses import TermOutput
from ..packer import Packed
from ..rows import zero_rows
from ..shards import Shard
from .base import Context
from .linear import PackedLinear
from .maxout import PackedMaxout


class TokenHeadOp:
    def __init__(self, spec: TokenHead, context: Context, targets: Targets) -> None:
        packer = context.packer
        self._output = spec.output
        self._hidden = PackedMaxout(packer, spec.hidden) if spec.hidden else None
        all_outputs = np.arange(spec.output.get_dim("nO"))
        # By the targets of each term.
        self._linears: dict[Targets, PackedLinear] = {}
        for term in targets.terms():
            outputs = all_outputs[term.columns]
            self._linears[term.targets] = PackedLinear.from_layer(
                packer, spec.output, outputs=outputs, columns=np.arange(len(outputs))
            )
        self.folding = fold_unseen_classes(targets, context.data.corpus)
        if self.folding:
            self._linears[self.folding.targets] = PackedLinear.from_layer(
                packer, spec.output, outputs=all_outputs, columns=self.folding.folded_outputs
            )

    def packed_for(self, targets: Targets) -> list[Packed]:
        hidden = self._hidden.packed if self._hidden else []
        return hidden + [each for term in targets.terms() for each in self._linears[term.targets].packed]

    def folding_checks(self) -> list[Call]:
        return [self.folding.check(self._output)] if self.folding else []

    def forward(self, shard: Shard, states: Floats, targets: Targets) -> tuple[list[TermOutput], Callable[[], Floats]]:
        scored_rows = shard.field.rows[-1]
        hidden = states
        if self._hidden:
            hidden, backprop_hidden = self._hidden.forward(shard, states, rows=scored_rows, starts=shard.row_indices)
        outputs = []
        backprops = []
        for term in targets.terms():
            linear = self._linears[term.targets]
            values = shard.buffers.get(linear, (len(hidden), linear.matrix.n_unpadded_outputs))
            output = TermOutput(rows=np.zeros(1 + len(hidden), np.int64), values=values)
            outputs.append(output)
            backprops.append(linear.forward(shard, hidden, output.rows, output.values))

        def backprop() -> Floats:
            shard.record(zero_rows(hidden, scored_rows))
            for backprop_linear in backprops:
                backprop_linear(hidden)
            return backprop_hidden(hidden) if self._hidden else hidden

        return outputs, backprop

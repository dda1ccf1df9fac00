"""A linear layer whose weights are packed once: Y = X @ W.T + b. A row's result depends on no other row."""

from typing import NamedTuple

import numpy as np
from thinc.api import Linear, NumpyOps

from .....jit.arrays import Floats, Ints, aligned_zeros, round_up
from .....jit.calls import CallSequence, replay_sequence
from .....jit.compiling import inlined, kernel
from .....jit.memory import load, load_masked, store, store_masked
from .....jit.target import LANES
from ....parameters import Parameters
from ..gemm.matrix import BLOCK
from ..gemm.microkernel import PANEL
from ..layers.linear import PackedLinear
from ..packer import Packer
from ..shards import Recorder
from .workspaces import Workspaces

# What a thread takes at a time.
TASK_ROWS = 4096


class DenseBlocks(NamedTuple):
    """A thread's buffers. The outputs are a ring of two blocks, in which row i is at i % (2 * BLOCK)."""

    inputs: Floats
    # Length-prefixed: 0, 1, 2, ...
    rows: Ints
    outputs: Floats
    # For each block of the ring, the address of the calls that fill it.
    calls: Ints


class Dense:
    def __init__(self, weights: Floats, bias: Floats, precision: str, threads: int) -> None:
        """`weights` is (outputs, inputs), on the host."""
        self.n_outputs, self._n_inputs = weights.shape
        node = Linear(*weights.shape)
        node.ops = NumpyOps()
        node.set_param("W", weights)  # type: ignore[arg-type]
        node.set_param("b", bias)  # type: ignore[arg-type]
        packer = Packer(Parameters(node, {}), precision, threads)
        self._linear = PackedLinear.whole(packer, node)
        CallSequence(call for task in packer.packing_tasks(self._linear.packed) for call in task).run()
        self._workspaces = Workspaces(self.new_blocks, threads)
        # Kept alive, since the blocks point into them.
        self._sequences: list[CallSequence] = []

    def __call__(self, inputs: Floats) -> Floats:
        inputs = np.ascontiguousarray(inputs)
        outputs = np.empty((len(inputs), self.n_outputs), np.float32)
        self._workspaces.run(lambda blocks, rows: _multiply(blocks, inputs[rows], outputs[rows]), _tasks(len(inputs)))
        return outputs

    def argmax(self, inputs: Floats) -> Ints:
        best = np.empty(len(inputs), np.int64)
        self._workspaces.run(
            lambda blocks, rows: _argmax(blocks, inputs[rows], self.n_outputs, best[rows]), _tasks(len(inputs))
        )
        return best

    def new_blocks(self, thread: int) -> DenseBlocks:
        inputs = aligned_zeros((BLOCK, round_up(self._n_inputs, PANEL)))
        rows = np.arange(-1, BLOCK)
        outputs = aligned_zeros((2 * BLOCK, self._linear.matrix.shape[2]))
        recorder = Recorder(thread)
        sequences = []
        for block in (outputs[:BLOCK], outputs[BLOCK:]):
            self._linear.forward(recorder, inputs, rows, block)
            sequences.append(CallSequence(recorder.take_calls()))
        self._sequences += sequences
        return DenseBlocks(inputs, rows, outputs, np.array([each.addresses.ctypes.data for each in sequences], np.intp))


def _tasks(n_rows: int) -> list[slice]:
    return [slice(first, first + TASK_ROWS) for first in range(0, n_rows, TASK_ROWS)]


@inlined
def multiply_block(blocks: DenseBlocks, inputs: Floats, first: int) -> int:
    """Fill the ring with the block that starts at row `first`, a multiple of `BLOCK`. Returns the row after it."""
    count = blocks.rows[0] = min(BLOCK, len(inputs) - first)
    for i in range(count):
        for j in range(0, inputs.shape[1], LANES):
            store(blocks.inputs, (i, j), load_masked(inputs, (first + i, j)))
    replay_sequence(blocks.calls[first // BLOCK % 2], 0)
    return first + count


@kernel
def _multiply(blocks: DenseBlocks, inputs: Floats, outputs: Floats) -> None:
    for first in range(0, len(inputs), BLOCK):
        for i in range(first, multiply_block(blocks, inputs, first)):
            for j in range(0, outputs.shape[1], LANES):
                store_masked(outputs, (i, j), load(blocks.outputs, (i % (2 * BLOCK), j)))


@kernel
def _argmax(blocks: DenseBlocks, inputs: Floats, n_outputs: int, best: Ints) -> None:
    for first in range(0, len(inputs), BLOCK):
        for i in range(first, multiply_block(blocks, inputs, first)):
            scores = blocks.outputs[i % (2 * BLOCK)]
            winner = 0
            largest = scores[0]
            for index in range(1, n_outputs):
                if scores[index] > largest:
                    winner, largest = index, scores[index]
            best[i] = winner

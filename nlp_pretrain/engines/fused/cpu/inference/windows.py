"""The encoder's window layers, on blocks of a batch's padded matrix. Blocks overlap by the receptive field."""

from typing import NamedTuple

import numpy as np
from thinc.api import Model

from .....jit.arrays import Floats, Ints, aligned_zeros, round_up
from .....jit.calls import CallSequence, replay_sequence
from .....jit.compiling import kernel
from .....jit.memory import load, load_masked, store, store_masked
from .....jit.simd import floats
from .....jit.target import LANES
from ....parameters import Parameters
from ...dropout import no_dropout
from ...specs import MaxoutWindow
from ..gemm.matrix import BLOCK
from ..gemm.microkernel import PANEL
from ..gemm.winograd import TILE_ROWS
from ..layers.maxout import PackedMaxout
from ..packer import Packer
from ..shards import Recorder
from .workspaces import Workspaces

# A block's outputs. With its overlap, that makes whole chunks of Winograd's tiles in the usual encoders.
_BLOCK_ROWS = TILE_ROWS * BLOCK - 6
_TASK_ROWS = 8 * _BLOCK_ROWS


class _Blocks(NamedTuple):
    """A thread's buffers."""

    inputs: Floats
    # For each row of `inputs`, its row in the table of embeddings, or -1 for padding.
    entries: Ints
    # For each layer, a length-prefixed list of the rows that it writes, and how many more those are than the outputs.
    rows: Ints
    overlaps: Ints
    outputs: Floats
    # The address of the calls that run all the layers.
    calls: int


class CpuWindows:
    def __init__(self, model: Model, layers: list[MaxoutWindow], precision: str, threads: int) -> None:
        """`model` contains the layers. Its weights are copied."""
        self._radii = [layer.receptive_field for layer in layers]
        self._width = layers[0].block.n_units
        packer = Packer(Parameters(model, {}, is_copy=True), precision, threads)
        self._layers = [
            PackedMaxout(packer, layer.block, radius=radius, use_winograd=radius == 1)
            for layer, radius in zip(layers, self._radii, strict=True)
        ]
        packed = [each for layer in self._layers for each in layer.packed]
        CallSequence(call for task in packer.packing_tasks(packed) for call in task).run()
        self._workspaces = Workspaces(self._new_blocks, threads)
        # Kept alive, since the blocks point into them.
        self._sequences: list[CallSequence] = []

    def __call__(self, table: Floats, entries: Ints, tokens: Ints) -> Floats:
        """(tokens, width). For each row of the padded matrix: its row in `table`, and its token. Padding has -1."""
        states = np.empty((int(tokens.max()) + 1, self._width), np.float32)
        margin = sum(self._radii)

        def encode(blocks: _Blocks, first: int) -> None:
            rows = slice(first, first + _TASK_ROWS + 2 * margin)
            _encode(blocks, table, entries[rows], tokens[rows], margin, states)

        self._workspaces.run(encode, range(0, len(entries) - 2 * margin, _TASK_ROWS))
        return states

    def _new_blocks(self, thread: int) -> _Blocks:
        overlaps = 2 * (sum(self._radii) - np.cumsum(self._radii))
        size = _BLOCK_ROWS + 2 * sum(self._radii)
        inputs = outputs = aligned_zeros((size, round_up(self._width, PANEL)))
        entries = np.zeros(size, np.int64)
        rows = np.zeros((len(self._layers), 1 + size), np.int64)
        recorder = Recorder(thread)
        for index, layer in enumerate(self._layers):
            # Only the first layer's inputs have rows of zeros.
            zeros = entries[:0] if index else entries
            outputs, _ = layer.forward_with(no_dropout(rows[index]), recorder, outputs, np.arange(size), zeros)
        self._sequences.append(sequence := CallSequence(recorder.take_calls()))
        return _Blocks(inputs, entries, rows, overlaps, outputs, sequence.addresses.ctypes.data)


@kernel
def _encode(blocks: _Blocks, table: Floats, entries: Ints, tokens: Ints, margin: int, states: Floats) -> None:
    """For all rows but the `margin` at either end."""
    for first in range(0, len(entries) - 2 * margin, _BLOCK_ROWS):
        count = min(_BLOCK_ROWS, len(entries) - 2 * margin - first)
        for i in range(count + 2 * margin):
            entry = blocks.entries[i] = entries[first + i]
            for j in range(0, table.shape[1], LANES):
                store(blocks.inputs, (i, j), load_masked(table, (entry, j)) if entry >= 0 else floats(0))
        for layer in range(len(blocks.rows)):
            blocks.rows[layer, 0] = count + blocks.overlaps[layer]
        replay_sequence(blocks.calls, 0)
        for i in range(count):
            token = tokens[first + margin + i]
            for j in range(0, states.shape[1] if token >= 0 else 0, LANES):
                store_masked(states, (token, j), load(blocks.outputs, (i, j)))

"""Each objective's loss on the GPU: its tables, and the kernel that reads them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ....data.batch import Batch
from ....data.lexicon import Lexicon
from ....jit.arrays import Floats, Ints
from ....objectives import Targets
from ....objectives.classes import ClassTargets
from ....objectives.contexts import ContextTargets
from ....objectives.teacher import TeacherTargets
from ....objectives.vectors import NORM_EPSILON, VectorTargets
from ....utils.stats import LossStats
from .device import Argument, CudaDevice, Readback
from .tokens import Tokens, used_vectors

# As in losses.cu.
_N_STATS = 4


class _LossKernel(NamedTuple):
    name: str
    # Gives the arguments that follow those that every loss kernel has.
    own_arguments: Callable[[Batch, Tokens], tuple[Argument, ...]]


class Losses:
    def __init__(self, device: CudaDevice, targets: Targets, lexicon: Lexicon, weight: float = 1.0) -> None:
        self._device = device
        self._weight = weight
        self._terms = [(term, _loss_kernel(device, term.targets, lexicon)) for term in targets.terms()]
        self._totals = Readback(device, _N_STATS)

    def launch(self, outputs: Sequence[Floats], batch: Batch, tokens: Tokens, row_tokens: Ints) -> None:
        """Overwrite the outputs with the summed loss's gradient, times the loss scale.

        `outputs` has, for each term, the whole output of its head. `row_tokens` is each row's token, or -1.
        """
        device = self._device
        n_rows = len(row_tokens)
        row_stats = device.xp.zeros((n_rows, _N_STATS), np.float32)
        for (term, kernel), head_outputs in zip(self._terms, outputs, strict=True):
            first_row = head_outputs[0, term.columns]
            device.for_rows(
                kernel.name,
                n_rows,
                first_row,
                head_outputs.shape[1],
                n_rows,
                len(first_row),
                row_tokens,
                tokens.words,
                float(self._weight * term.weight),
                device.loss_scale_level,
                row_stats,
                *kernel.own_arguments(batch, tokens),
            )
        device.launch("sum_stats", _N_STATS, row_stats, n_rows, self._totals.on_device)
        self._totals.send()

    def read(self) -> LossStats:
        """Wait for the last launch's totals."""
        loss, tokens, correct, guesses = self._totals.read()
        return LossStats(loss, round(tokens), correct, round(guesses))


def _loss_kernel(device: CudaDevice, targets: Targets, lexicon: Lexicon) -> _LossKernel:
    match targets:
        case ClassTargets():
            classes = device.upload(targets.table(lexicon), np.int32)
            return _LossKernel("score_classes", lambda batch, tokens: (tokens.masked, classes, classes.shape[1]))
        case VectorTargets():
            vectors, vector_of_word = used_vectors(targets.vectors)
            table = device.upload(vectors if targets.centre is None else vectors - targets.centre, np.float32)
            rows = device.upload(vector_of_word, np.int64)
            epsilon = NORM_EPSILON if targets.distance == "cosine" else 0.0
            return _LossKernel("score_vectors", lambda batch, tokens: (tokens.masked, table, rows, epsilon))
        case ContextTargets():
            table = device.upload(targets.vectors, np.float32)
            rows = device.upload(targets.rows, np.int64)
            return _LossKernel("score_vectors", lambda batch, tokens: (None, table, rows, NORM_EPSILON))
        case TeacherTargets():
            table = device.upload(targets.discounts, np.float32)
            rows = device.upload(targets.ranks % len(targets.discounts), np.int64)
            # All the teacher's states would not fit on a GPU, so each batch's are uploaded.
            states = targets.states
            return _LossKernel(
                "score_states", lambda batch, tokens: (device.upload(states(batch), np.int8), table, rows, NORM_EPSILON)
            )
    raise TypeError(f"{type(targets).__name__} has no kernel")

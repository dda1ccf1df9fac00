"""The engine for any Thinc model, on the CPU or a GPU. It is also the fused engine's reference."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
from spacy.tokens import Doc
from thinc.api import Model, fix_random_seed

from ..data.batch import Batch
from ..data.lexicon import Lexicon
from ..objectives import Targets
from ..utils.stats import LossStats
from .parameters import Parameters

# Up to here, spaCy may keep the words that it has seen, which saves making them again.
_MAX_KEPT_WORDS = 100_000


class GenericEngine:
    name, precision = "generic", "fp32"

    def __init__(
        self, tok2vec: Model, head: Model, targets: Targets, lexicon: Lexicon, parameters: Parameters, why: str | None
    ) -> None:
        self.fallback_reason = why
        self._tok2vec, self._head, self._targets = tok2vec, head, targets
        self._lexicon, self._parameters = lexicon, parameters

    def count(self, batch: Batch) -> int:
        return len(self._targets.scored(batch))

    def train(self, batch: Batch, scale: float) -> LossStats:
        return self._run(batch, scale, is_train=True)

    def evaluate(self, batch: Batch) -> LossStats:
        return self._run(batch, 1.0, is_train=False)

    def _run(self, batch: Batch, scale: float, is_train: bool) -> LossStats:
        ops, positions = self._parameters.ops, self._targets.scored(batch)
        if not len(positions):
            return LossStats()
        rows = ops.xp.asarray(positions)
        with _seeded_docs(batch, self._lexicon, masked=True) as docs:
            encoded, backprop_tok2vec = self._tok2vec(docs, is_train)
            states = ops.flatten(encoded)
            outputs, backprop_head = self._head(states[rows], is_train)
            if not is_train:
                return self._targets.evaluate(outputs, batch, positions)
            score = self._targets.loss(outputs, batch, positions, scale)
            d_states = ops.xp.zeros_like(states)
            d_states[rows] = backprop_head(outputs)
            backprop_tok2vec(ops.xp.split(d_states, np.cumsum(batch.lengths)[:-1].tolist()))
        _collect_gradients(self._parameters)
        return score


class OwnObjectiveEngine:
    """For an objective in spaCy's convention: one model, with a `loss` attribute, that does its own masking."""

    name, precision = "generic", "fp32"

    def __init__(self, model: Model, lexicon: Lexicon, parameters: Parameters, why: str | None) -> None:
        self.fallback_reason = why
        self._model, self._lexicon, self._parameters = model, lexicon, parameters

    def count(self, batch: Batch) -> int:
        return len(batch)

    def train(self, batch: Batch, scale: float) -> LossStats:
        with _seeded_docs(batch, self._lexicon, masked=False) as docs:
            outputs, backprop = self._model.begin_update(docs)
            loss, gradient = self._model.attrs["loss"](self._model.ops, docs, outputs)
            backprop(gradient)
        # By that convention, the gradient is already a mean over the batch.
        _collect_gradients(self._parameters, scale * len(batch))
        return LossStats(float(loss), len(batch))

    def evaluate(self, batch: Batch) -> LossStats:
        with _seeded_docs(batch, self._lexicon, masked=False) as docs:
            loss, _ = self._model.attrs["loss"](self._model.ops, docs, self._model.predict(docs))
        return LossStats(float(loss), len(batch))


@contextmanager
def _seeded_docs(batch: Batch, lexicon: Lexicon, masked: bool) -> Iterator[list[Doc]]:
    # Thinc's dropout draws from the global generator.
    fix_random_seed(batch.seed)
    with lexicon.vocab.memory_zone() if len(lexicon) > _MAX_KEPT_WORDS < len(lexicon.vocab) else nullcontext():
        yield batch.docs(lexicon, masked)


def _collect_gradients(parameters: Parameters, factor: float = 1.0) -> None:
    for tensor in parameters.tensors:
        if tensor.node.has_grad(tensor.key):
            gradient = tensor.node.get_grad(tensor.key)
            if factor != 1:
                gradient *= factor
            tensor.of(parameters.gradients)[...] += gradient
            gradient.fill(0)
            parameters.reached[tensor.index] = True

"""A tok2vec on the fused engine, checked against Thinc, and where a component gets its tokens' states."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from spacy.pipeline import Tok2Vec
from spacy.pipeline.tok2vec import Tok2VecListener
from spacy.tokens import Doc
from spacy.vocab import Vocab
from thinc.api import Model, to_numpy

from ...annotation.doc_batch import DocBatch
from ...jit.arrays import Floats
from ..base import KernelError
from ..fused.matching import UnsupportedModel, flatten_chain
from ..fused.specs import HashEmbed, MaxoutWindow
from ..pipeline import match_by_text
from .backend import Backend
from .embeddings import Embeddings

# Gives (tokens, width), on the model's device.
States = Callable[[DocBatch], Floats]

# Of the states, relative to their norm. Each is several times the largest error of correct kernels.
_TOLERANCES = {"fp32": 1e-3, "int16": 0.02, "fp16": 0.02, "bf16": 0.1, "int8": 0.5}
_PROBE_WORDS = ("the", "de", "A", "in", "1", "20", ",", ".", "-", "(", "x")
_PROBE_LENGTHS = (1, 150, 2, 20)


class Encoder:
    def __init__(self, model: Model, vocab: Vocab, backend: Backend) -> None:
        """Raises `KernelError` if it disagrees with Thinc on some made-up texts."""
        spec = match_by_text(model, {})
        if not spec.layers:
            raise UnsupportedModel("its encoder has no layers")
        self._gap = spec.gap
        self._embeddings = Embeddings(cast(HashEmbed, spec.embed), vocab, backend)
        self._windows = backend.windows(flatten_chain(model)[-1], cast(list[MaxoutWindow], spec.layers))
        self._check(model, vocab, backend.window_precision)

    def __call__(self, batch: DocBatch) -> Floats:
        table, rows = self._embeddings(batch)
        # As in Thinc, the texts are one matrix, with rows of zeros before, between and after them.
        lengths = batch.lengths[batch.lengths > 0]
        tokens = np.arange(len(batch))
        positions = tokens + self._gap * np.repeat(np.arange(1, len(lengths) + 1), lengths)
        padded = np.full((2, positions[-1] + 1 + self._gap), -1, np.int64)
        padded[0, positions], padded[1, positions] = rows, tokens
        return self._windows(table, padded[0], padded[1])

    def _check(self, model: Model, vocab: Vocab, precision: str) -> None:
        random = np.random.default_rng(0)
        docs = [Doc(vocab, words=random.choice(_PROBE_WORDS, length).tolist()) for length in _PROBE_LENGTHS]
        expected = np.concatenate([to_numpy(each) for each in model.predict(docs)])
        error = np.linalg.norm(to_numpy(self(DocBatch(docs))) - expected) / (np.linalg.norm(expected) + 1e-12)
        if np.isfinite(expected).all() and not error < _TOLERANCES[precision]:
            raise KernelError(f"in {precision} its states are {error:.1%} off spaCy's")


class FusedTok2Vec:
    def __init__(self, pipe: Tok2Vec, backend: Backend) -> None:
        self._encoder = Encoder(pipe.model, pipe.vocab, backend)

    def __call__(self, batch: DocBatch) -> None:
        states: Any = self._encoder(batch)
        for doc, text in batch:
            doc.tensor = states[text]


def states_of(tok2vec: Model, vocab: Vocab, backend: Backend) -> States:
    """For a component's own encoder or its listener. One that the engine can't run, runs in Thinc."""
    xp: Any = tok2vec.ops.xp
    if type(tok2vec) is not Tok2VecListener:
        try:
            return Encoder(tok2vec, vocab, backend)
        except UnsupportedModel:
            pass

    def predict(batch: DocBatch) -> Floats:
        return xp.concatenate(tok2vec.predict([doc for doc in batch.docs if len(doc)])).astype(np.float32, copy=False)

    return predict


def host_states_of(tok2vec: Model, vocab: Vocab, backend: Backend) -> States:
    states = states_of(tok2vec, vocab, backend)
    return lambda batch: np.ascontiguousarray(to_numpy(states(batch)))

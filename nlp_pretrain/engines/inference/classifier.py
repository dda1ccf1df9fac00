"""A text classifier. After pooling there is a row for each text, so its own Thinc layers run on the fused states."""

import numpy as np

from ...annotation.doc_batch import DocBatch
from ..fused.components.classifier import Classifier
from .backend import Backend
from .encoder import states_of

_NO_STATES = np.zeros((0, 0), np.float32)


class FusedClassifier:
    def __init__(self, spec: Classifier, backend: Backend) -> None:
        self._spec = spec
        self._states = spec.tok2vec and states_of(spec.tok2vec, spec.pipe.vocab, backend)

    def __call__(self, batch: DocBatch) -> None:
        """An empty text gets zeros, as spaCy gives it when it comes alone."""
        labels = self._spec.pipe.labels
        states = self._states(batch) if self._states else _NO_STATES
        texts = [text for text in batch.texts if text.stop > text.start]
        scores = np.zeros((len(batch.docs), len(labels)), np.float32)
        scores[batch.lengths > 0] = self._spec.predict(texts, states, lambda attribute: batch.read(attribute)[0])
        for doc, row in zip(batch.docs, scores.tolist(), strict=True):
            doc.cats.update(zip(labels, row, strict=True))

"""Components with a softmax on each token. The best class is set by a lookup, where spaCy loops over the tokens."""

from abc import ABC, abstractmethod

import numpy as np
from spacy.attrs import IDS, LEMMA, MORPH, ORTH, POS, SENT_START, TAG

from ...annotation.doc_batch import DocBatch, distinct
from ...jit.arrays import Ints
from ..fused.components.softmax import TokenSoftmax
from ..fused.matching import UnsupportedModel
from .backend import Backend, param
from .encoder import host_states_of


class _FusedSoftmax(ABC):
    def __init__(self, spec: TokenSoftmax, backend: Backend) -> None:
        self._pipe = spec.pipe
        self._states = host_states_of(spec.tok2vec, spec.pipe.vocab, backend)
        self._output = backend.dense(param(spec.output, "W"), param(spec.output, "b"))

    def __call__(self, batch: DocBatch) -> None:
        self._set_annotations(batch, self._output.argmax(self._states(batch)))

    @abstractmethod
    def _set_annotations(self, batch: DocBatch, classes: Ints) -> None: ...


def _write(batch: DocBatch, columns: dict[int, Ints], *, overwrite: bool) -> None:
    if not overwrite:
        present = zip(columns.items(), batch.read(*columns), strict=True)
        columns = {attribute: np.where(old, old, new.astype(np.uint64)) for (attribute, new), old in present}
    batch.write(columns)


class FusedTagger(_FusedSoftmax):
    def _set_annotations(self, batch: DocBatch, classes: Ints) -> None:
        tags = np.array([batch.vocab.strings.add(label) for label in self._pipe.labels], np.uint64)
        _write(batch, {TAG: tags[classes]}, overwrite=self._pipe.cfg["overwrite"])


class FusedSenter(_FusedSoftmax):
    def _set_annotations(self, batch: DocBatch, classes: Ints) -> None:
        _write(batch, {SENT_START: np.where(classes == 1, 1, -1)}, overwrite=self._pipe.cfg["overwrite"])


class FusedMorphologizer(_FusedSoftmax):
    def _set_annotations(self, batch: DocBatch, classes: Ints) -> None:
        cfg, labels = self._pipe.cfg, self._pipe.labels
        if cfg["extend"]:
            self._pipe.set_annotations(batch.docs, [classes[text] for text in batch.texts])
            return
        used, indices = np.unique(classes, return_inverse=True)
        names = [labels[index] for index in used.tolist()]
        morphs = np.array([batch.vocab.morphology.add(cfg["labels_morph"].get(name, 0)) for name in names], np.uint64)
        parts = np.array([cfg["labels_pos"].get(name, 0) for name in names], np.uint64)
        _write(batch, {MORPH: morphs[indices], POS: parts[indices]}, overwrite=cfg["overwrite"])


class FusedLemmatizer(_FusedSoftmax):
    def __init__(self, spec: TokenSoftmax, backend: Backend) -> None:
        if spec.pipe.top_k != 1:
            raise UnsupportedModel("its top_k is over 1")
        if spec.pipe.backoff and spec.pipe.backoff.upper() not in IDS:
            raise UnsupportedModel("its backoff is not one of a token's attributes")
        super().__init__(spec, backend)

    def _set_annotations(self, batch: DocBatch, classes: Ints) -> None:
        pipe, strings = self._pipe, batch.vocab.strings
        words, backoff = batch.read(ORTH, IDS[pipe.backoff.upper()] if pipe.backoff else LEMMA)
        _, examples, indices = distinct([words, classes])
        pairs = zip(words[examples].tolist(), classes[examples].tolist(), strict=True)
        found = [pipe.trees.apply(pipe.cfg["labels"][index], strings[word]) for word, index in pairs]
        applies = np.array([lemma is not None for lemma in found])
        lemmas = np.array([strings.add(lemma or "") for lemma in found], np.uint64)
        _write(batch, {LEMMA: np.where(applies[indices], lemmas[indices], backoff)}, overwrite=pipe.overwrite)

"""An encoder's first layer. Its output depends on a token's own attributes alone, so it is kept in a table."""

import threading
from dataclasses import replace
from typing import Any

import numpy as np
from spacy.attrs import ORTH
from spacy.tokens import Doc
from spacy.vectors import Mode, Vectors
from spacy.vocab import Vocab
from thinc.api import NumpyOps, to_numpy

from ...annotation.doc_batch import DocBatch, Values, distinct
from ...jit.arrays import Floats, Ints
from ..fused.specs import CharacterEmbed, HashEmbed
from .backend import Backend, param

# A full table is replaced by an empty one, which the common words soon fill again.
_TABLE_FLOATS = 12 << 20
_BLOCK_ROWS = 1024
_OPS: Any = NumpyOps()


class Embeddings:
    def __init__(self, spec: HashEmbed, vocab: Vocab, backend: Backend) -> None:
        self._spec = spec
        self._vocab = vocab
        self._tables = [(param(table, "E"), table.attrs["seed"]) for table in spec.tables]
        backend = replace(backend, threads=1)
        self._mix = backend.maxout(spec.mix)
        self._projection = spec.static_vectors and backend.dense(param(spec.static_vectors, "W"))
        vector_key = ORTH if spec.has_legacy_vectors else getattr(vocab.vectors, "attr", ORTH)
        self._attributes = [ORTH, vector_key, *spec.attributes]
        self._lock = threading.Lock()
        # A row is never written twice, so other threads may read the table without the lock.
        self._table = np.empty((0, spec.width), np.float32)
        self._rows: dict[int, int] = {}

    def __call__(self, batch: DocBatch) -> tuple[Floats, Ints]:
        """A table, and each token's row in it."""
        columns = batch.read(*self._attributes)
        keys, examples, indices = distinct(list(columns))
        listed = keys.tolist()
        with self._lock:
            rows = np.array([self._rows.get(key, -1) for key in listed], np.int64)
            if len(self._rows) + np.count_nonzero(rows < 0) > len(self._table):
                width = self._spec.width
                self._table, self._rows = np.empty((max(len(keys), _TABLE_FLOATS // width), width), np.float32), {}
                rows[:] = -1
            new = np.flatnonzero(rows < 0)
            rows[new] = len(self._rows) + np.arange(len(new))
            for first in range(0, len(new), _BLOCK_ROWS):
                block = new[first : first + _BLOCK_ROWS]
                self._table[rows[block]] = self._embed(*columns[:, examples[block]])
            self._rows.update(zip(keys[new].tolist(), rows[new].tolist(), strict=True))
            return self._table, rows[indices]

    def _embed(self, words: Values, vector_keys: Values, *values: Values) -> Floats:
        parts = []
        if isinstance(self._spec, CharacterEmbed):
            parts.append(to_numpy(self._spec.characters.predict([Doc(self._vocab, words=words.tolist())])[0]))
        for (table, seed), column in zip(self._tables, values, strict=True):
            parts.append(_OPS.gather_add(table, _OPS.hash(np.ascontiguousarray(column), seed) % np.uint32(len(table))))
        if self._projection:
            parts.append(self._projection(self._vectors(vector_keys)))
        return self._mix(np.concatenate(parts, axis=1))

    def _vectors(self, keys: Values) -> Floats:
        vectors: Any = self._vocab.vectors
        if not (isinstance(vectors, Vectors) and vectors.mode == Mode.default):
            return np.asarray(to_numpy(vectors.get_batch(keys)), np.float32)
        rows = vectors.find(keys=keys.tolist())
        found = np.asarray(to_numpy(vectors.data[rows]), np.float32)
        # `spacy.StaticVectors.v1` gives a word with no vector the last row.
        if not self._spec.has_legacy_vectors:
            found[to_numpy(rows) < 0] = 0
        return found

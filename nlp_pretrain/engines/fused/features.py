"""The embedding tables' rows, by word id instead of from a Doc."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from spacy.attrs import ID, IDX, LENGTH, SENT_START, SPACY
from spacy.tokens import Doc
from thinc.api import NumpyOps

from ...data.batch import Batch
from ...data.lexicon import Ids, Lexicon
from ...data.vectors import WordVectors
from .recognise import Architecture

# These depend on where a token stands. Every other attribute of an unannotated token follows from its word.
POSITIONAL = (SPACY, SENT_START, IDX)
_OPS = NumpyOps()


class Features:
    def __init__(self, architecture: Architecture, lexicon: Lexicon, vectors: WordVectors) -> None:
        self._attributes = attributes = architecture.attributes
        self._hashes = [(table.attrs["seed"], table.get_dim("nV")) for table in architecture.tables]
        # ID is a word's row among the vectors.
        key = [attributes, self._hashes, vectors.fingerprint if ID in attributes else None]
        # For each word and table, the four rows to sum. A positional attribute's mean nothing.
        self.table_rows = lexicon.table("features", key, np.uint32, self._rows_of).reshape(len(lexicon), -1, 4)
        if IDX in attributes:
            self._lengths = lexicon.table("features", [[LENGTH], None], np.uint64, lambda doc: doc.to_array([LENGTH]))

    def positional(self, batch: Batch) -> dict[int, Ids]:
        """For each table whose attribute is positional, that attribute's value at every token."""
        return {slot: self._values(batch, each) for slot, each in enumerate(self._attributes) if each in POSITIONAL}

    def hashed(self, slot: int, values: Ids) -> NDArray[np.uint32]:
        """For each value of a table's attribute, the four rows to sum."""
        seed, n_rows = self._hashes[slot]
        return _OPS.hash(np.ascontiguousarray(values, np.uint64), seed) % np.uint32(n_rows)

    def _rows_of(self, words: Doc) -> NDArray[np.uint32]:
        columns: Any = words.to_array([*self._attributes]).reshape(len(words), -1).T
        return np.stack([self.hashed(slot, values) for slot, values in enumerate(columns)], axis=1)

    def _values(self, batch: Batch, attribute: int) -> Ids:
        if attribute == SPACY:
            return batch.spaces.astype(np.int64)
        first = np.repeat(np.cumsum(batch.lengths) - batch.lengths, batch.lengths)
        if attribute == SENT_START:
            return (first == np.arange(len(batch))).astype(np.int64)
        widths = self._lengths[batch.inputs, 0].astype(np.int64) + batch.spaces
        offsets = np.cumsum(widths) - widths
        return offsets - offsets[first]

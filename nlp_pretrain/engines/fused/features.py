"""The attributes that the embedding tables read, by word id instead of from a Doc."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from spacy.attrs import ID, IDX, LENGTH, SENT_START, SPACY
from thinc.api import NumpyOps

from ...data.batch import Batch
from ...data.lexicon import Ids, Lexicon
from ...data.vectors import WordVectors
from .recognise import Architecture

# These depend on where a token stands. Every other attribute of an unannotated token follows from its word.
_POSITIONAL = (SPACY, SENT_START, IDX)
_OPS = NumpyOps()


@dataclass(frozen=True)
class Types:
    """Some tokens' distinct inputs. Each is embedded once, however often it occurs."""

    of_token: Ids
    words: Ids
    # For each table and type, the four rows to sum.
    table_rows: NDArray[np.uint32]


class Features:
    def __init__(self, architecture: Architecture, lexicon: Lexicon, vectors: WordVectors) -> None:
        self._attributes = attributes = architecture.attributes
        self._hashes = [(table.attrs["seed"], table.get_dim("nV")) for table in architecture.tables]
        # ID is a word's row among the vectors.
        key = [attributes, vectors.fingerprint if ID in attributes else None]
        self.by_word = lexicon.table("features", key, np.uint64, lambda doc: doc.to_array([*attributes]))
        if IDX in attributes:
            self._lengths = lexicon.table("features", [[LENGTH], None], np.uint64, lambda doc: doc.to_array([LENGTH]))

    def positional(self, batch: Batch) -> dict[int, Ids]:
        """For each positional attribute in use, its value at every token."""
        values: dict[int, Ids] = {}
        for attribute in set(self._attributes).intersection(_POSITIONAL):
            first = np.repeat(np.cumsum(batch.lengths) - batch.lengths, batch.lengths)
            if attribute == SPACY:
                values[attribute] = batch.spaces.astype(np.int64)
            elif attribute == SENT_START:
                values[attribute] = (first == np.arange(len(batch))).astype(np.int64)
            else:
                widths = self._lengths[batch.inputs, 0].astype(np.int64) + batch.spaces
                offsets = np.cumsum(widths) - widths
                values[attribute] = offsets - offsets[first]
        return values

    def types(self, batch: Batch, positional: dict[int, Ids], tokens: Ids) -> Types:
        keys = batch.inputs[tokens]
        for values in positional.values():
            keys = keys * (int(values.max()) + 1) + values[tokens]
        _, first, of_token = np.unique(keys, return_index=True, return_inverse=True)
        examples = tokens[first]
        words = batch.inputs[examples]
        by_word = self.by_word[words]
        table_rows = np.empty((len(self._hashes), len(words), 4), np.uint32)
        for slot, attribute in enumerate(self._attributes):
            values = positional[attribute][examples] if attribute in positional else by_word[:, slot]
            table_rows[slot] = self.hashed(slot, values)
        return Types(of_token, words, table_rows)

    def hashed(self, slot: int, values: Ids) -> NDArray[np.uint32]:
        """For each value of a table's attribute, the four rows to sum."""
        seed, n_rows = self._hashes[slot]
        return _OPS.hash(np.ascontiguousarray(values, np.uint64), seed) % np.uint32(n_rows)

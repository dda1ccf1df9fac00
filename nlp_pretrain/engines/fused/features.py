"""The rows of `MultiHashEmbed`'s tables that each token sums, looked up by word id without making a Doc."""

import numpy as np
from numpy.typing import NDArray
from spacy.attrs import ID, IDX, LENGTH, SENT_START, SPACY
from spacy.tokens import Doc
from thinc.api import NumpyOps

from ...data.batch import Batch
from ...data.lexicon import Ids, Lexicon
from ...data.vectors import WordVectors
from .specs import HashEmbed

# These depend on a token's position. Every other attribute of an unannotated token follows from its word.
POSITIONAL = (SPACY, SENT_START, IDX)
_OPS = NumpyOps()


class Features:
    def __init__(self, spec: HashEmbed, lexicon: Lexicon, vectors: WordVectors) -> None:
        self._attributes = spec.attributes
        self._seeds_and_sizes = [(table.attrs["seed"], table.get_dim("nV")) for table in spec.tables]
        # ID is a word's row among the vectors.
        key = [spec.attributes, self._seeds_and_sizes, vectors.fingerprint if ID in spec.attributes else None]
        # (words, tables, 4): the rows to sum. The entries for a positional attribute mean nothing.
        table = lexicon.table("features", key, np.uint32, self._rows_of, spec.attributes)
        self.table_rows = table.reshape(len(lexicon), -1, 4)
        if IDX in spec.attributes:
            self._lengths = lexicon.table("features", [[LENGTH], None], np.uint64, lambda doc: doc.to_array([LENGTH]))

    def positional(self, batch: Batch) -> dict[int, Ids]:
        """For each table whose attribute is positional, that attribute's value at every token."""
        return {slot: self._values(batch, each) for slot, each in enumerate(self._attributes) if each in POSITIONAL}

    def hashed(self, slot: int, values: Ids) -> NDArray[np.uint32]:
        """For each value of a table's attribute, the four rows to sum, as Thinc's `HashEmbed` finds them."""
        seed, n_rows = self._seeds_and_sizes[slot]
        return _OPS.hash(np.ascontiguousarray(values, np.uint64), seed) % np.uint32(n_rows)

    def _rows_of(self, words: Doc) -> NDArray[np.uint32]:
        columns = np.asarray(words.to_array([*self._attributes]), np.uint64).reshape(len(words), -1).T
        return np.stack([self.hashed(slot, values) for slot, values in enumerate(columns)], axis=1)

    def _values(self, batch: Batch, attribute: int) -> Ids:
        if attribute == SPACY:
            return batch.spaces.astype(np.int64)
        text_starts = np.repeat(np.cumsum(batch.lengths) - batch.lengths, batch.lengths)
        if attribute == SENT_START:
            return (text_starts == np.arange(len(batch))).astype(np.int64)
        widths = self._lengths[batch.inputs, 0].astype(np.int64) + batch.spaces
        offsets = np.cumsum(widths) - widths
        return offsets - offsets[text_starts]

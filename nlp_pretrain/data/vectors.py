"""Static vectors, looked up by word id."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from spacy.attrs import ORTH
from spacy.tokens import Doc
from spacy.vectors import Mode, Vectors
from thinc.api import to_numpy

from ..utils.files import digest
from .lexicon import Ids, Lexicon


class WordVectors:
    """Indexing gives (n_words, width), with zeros for a word with no vector. The tables are built lazily."""

    def __init__(self, lexicon: Lexicon, *, is_legacy: bool = False) -> None:
        """`is_legacy` is for `spacy.StaticVectors.v1`, which gives a word with no vector the table's last row."""
        self._is_legacy = is_legacy
        self._lexicon = lexicon
        self._vectors = lexicon.vocab.vectors

    def __getitem__(self, words: Ids) -> NDArray[np.float32]:
        table, rows = self.table_and_rows
        found = rows[words]
        vectors = table[found]
        vectors[found < 0] = 0
        return vectors

    @cached_property
    def known(self) -> NDArray[np.bool_]:
        """For each word, whether it has a vector."""
        table, rows = self.table_and_rows
        blocks = np.array_split(table, len(table) // 10_000 + 1)
        return np.concatenate([block.any(axis=1) for block in blocks])[rows] & (rows >= 0)

    @cached_property
    def fingerprint(self) -> str:
        vectors = self._vectors
        if not isinstance(vectors, Vectors):
            # A custom class may serialise nothing, so a sample of its vectors is hashed too.
            sample = self._lexicon.doc(np.arange(min(len(self._lexicon), 2000)))
            return digest(vectors.to_bytes(), self._batch(sample).tobytes())
        rows = np.array(sorted(vectors.key2row.items()), np.uint64).tobytes()
        floret = [getattr(vectors, name) for name in ("minn", "maxn", "hash_count", "hash_seed", "bow", "eow")]
        data = np.ascontiguousarray(to_numpy(vectors.data))
        return digest(data.reshape(-1).view(np.uint8).data, rows, floret, self._attribute)

    @property
    def _attribute(self) -> int:
        return int(ORTH if self._is_legacy else getattr(self._vectors, "attr", ORTH))

    @cached_property
    def table_and_rows(self) -> tuple[NDArray[np.float32], Ids]:
        """The table of vectors, and each word's row in it, or -1."""
        vectors = self._vectors
        lexicon = self._lexicon
        if isinstance(vectors, Vectors) and vectors.mode == Mode.default:

            def find(doc: Doc) -> Ids:
                return to_numpy(vectors.find(keys=doc.to_array(self._attribute)))

            rows = lexicon.table("vector-rows", self.fingerprint, np.int32, find)[:, 0]
            return np.asarray(to_numpy(vectors.data), np.float32), rows % len(vectors.data) if self._is_legacy else rows
        # Floret sums a word's n-grams, which is too slow to do again in every batch.
        return lexicon.table("vectors", self.fingerprint, np.float32, self._batch), np.arange(len(lexicon))

    def _batch(self, doc: Doc) -> NDArray[np.float32]:
        return to_numpy(self._vectors.get_batch(doc.to_array(self._attribute)))

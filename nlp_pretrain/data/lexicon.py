"""The distinct words of a run's texts. A word is a text with a norm."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from spacy.tokens import Doc
from spacy.vocab import Vocab

from .cache import Cache, Entry

MASK_TEXT = "[MASK]"
MASK_WORD = 0
_BLOCK = 2048

Ids = NDArray[np.integer[Any]]


class Lexicon:
    """The corpus's distinct words, by id."""

    def __init__(self, entry: Entry, vocab: Vocab, cache: Cache, vocab_key: str) -> None:
        self.vocab = vocab
        self._cache = cache
        self._key = [entry.digests["strings"], entry.digests["string_ends"], vocab_key]
        self._strings = entry.array("strings", np.uint8)
        self._ends = entry.array("string_ends", np.int64)

    def __len__(self) -> int:
        return len(self._ends) // 2

    def utf8(self, words: Ids) -> tuple[NDArray[np.uint8], Ids, Ids]:
        """An array of bytes, and where in it each word's text starts and ends."""
        return self._strings, self._ends[2 * words], self._ends[2 * words + 1]

    def strings(self, words: Ids) -> tuple[list[str], list[str]]:
        """The words' texts, and their norms where those are not the usual ones."""
        data = self._strings.data
        starts, middles, ends = (self._ends[2 * words + offset].tolist() for offset in range(3))
        texts = [str(data[start:end], "utf-8") for start, end in zip(starts, middles, strict=True)]
        return texts, [
            str(data[start:end], "utf-8") if end > start else "" for start, end in zip(middles, ends, strict=True)
        ]

    def doc(self, words: Ids, spaces: NDArray[np.bool_] | None = None) -> Doc:
        """A Doc with the attributes that the tokenizer gave."""
        texts, norms = self.strings(words)
        doc = Doc(self.vocab, words=texts, spaces=None if spaces is None else spaces.tolist())
        for index, norm in enumerate(norms):
            if norm:
                doc[index].norm_ = norm
        return doc

    def blocks(self) -> Iterator[Ids]:
        """All the ids, a few at a time."""
        return (np.arange(start, min(start + _BLOCK, len(self))) for start in range(0, len(self), _BLOCK))

    def table(self, kind: str, key: Any, dtype: DTypeLike, rows_of: Callable[[Doc], Any]) -> NDArray[Any]:
        """A row for each word, worked out once and then memory-mapped. `key` is what else it depends on."""

        def build(folder: Path) -> dict[str, Any]:
            with (folder / "rows").open("wb") as file:
                for words in self.blocks():
                    with self.vocab.memory_zone():
                        rows = rows_of(self.doc(words))
                    file.write(np.asarray(rows, dtype).tobytes())
            return {}

        return self._cache.get(kind, [self._key, key], build).array("rows", dtype).reshape(len(self), -1)

"""The vocabulary of a run's corpora. A word is a distinct pair of a token's text and its norm."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from spacy.attrs import LANG
from spacy.strings import get_string_id
from spacy.tokens import Doc
from spacy.vocab import Vocab

from ..events import StageFinished, StageProgress, ignore
from .cache import Cache, CacheEntry

MASK_TEXT = "[MASK]"
MASK_WORD = 0
_BLOCK = 2048
# From here on a table takes seconds to build, and shows its progress.
_MANY_WORDS = 200_000

Ids = NDArray[np.integer[Any]]


class Lexicon:
    """The words by id, read from memory-mapped files. Word 0 is [MASK]."""

    def __init__(self, entry: CacheEntry, vocab: Vocab, cache: Cache, vocab_key: str) -> None:
        self.entry = entry
        self.vocab = vocab
        self._cache = cache
        self._key = [entry.digests["strings"], entry.digests["string_ends"], vocab_key]
        self._strings = entry.array("strings", np.uint8)
        self._ends = entry.array("string_ends", np.int64)

    def __len__(self) -> int:
        return len(self._ends) // 2

    def utf8(self, words: Ids) -> tuple[NDArray[np.uint8], Ids, Ids]:
        """A UTF-8 buffer, and the start and end offsets of each word's text in it."""
        return self._strings, self._ends[2 * words], self._ends[2 * words + 1]

    def strings(self, words: Ids) -> tuple[list[str], list[str]]:
        """The words' texts, and their norms. A norm is empty if it is the lexeme's default."""
        data = self._strings.data
        starts, middles, ends = (self._ends[2 * words + offset].tolist() for offset in range(3))
        texts = [str(data[start:end], "utf-8") for start, end in zip(starts, middles, strict=True)]
        norms = [str(data[start:end], "utf-8") if end > start else "" for start, end in zip(middles, ends, strict=True)]
        return texts, norms

    def doc(self, words: Ids, spaces: NDArray[np.bool_] | None = None) -> Doc:
        """A Doc with the attributes that the tokenizer gave."""
        texts, norms = self.strings(words)
        doc = Doc(self.vocab, words=texts, spaces=None if spaces is None else spaces.tolist())
        for index, norm in enumerate(norms):
            if norm:
                doc[index].norm_ = norm
        return doc

    @cached_property
    def hashes(self) -> NDArray[np.uint64]:
        """Unlike its id, a word's hash is the same in any corpus."""
        words = (word for block in self.blocks() for word in zip(*self.strings(block), strict=True))
        return np.fromiter((get_string_id(f"{text}\t{norm}") for text, norm in words), np.uint64, len(self))

    def blocks(self) -> Iterator[Ids]:
        """All word ids, in blocks."""
        return (np.arange(start, min(start + _BLOCK, len(self))) for start in range(0, len(self), _BLOCK))

    def table(
        self,
        kind: str,
        key: Any,
        dtype: DTypeLike,
        rows_of: Callable[[Doc], ArrayLike],
        attributes: Collection[int] | None = None,
    ) -> NDArray[Any]:
        """A cached, memory-mapped (n_words, width) table. `key` must cover what else `rows_of` depends on.

        It is built sooner if `attributes` names the only ones that `rows_of` reads.
        """
        emit = self._cache.emit if len(self) >= _MANY_WORDS else ignore
        title = f"Looking up the {kind} of {len(self):,} distinct words"

        def build(folder: Path) -> dict[str, Any]:
            with (folder / "rows").open("wb") as file:
                for words in self.blocks():
                    with self._transient_words(attributes):
                        rows = rows_of(self.doc(words))
                    file.write(np.asarray(rows, dtype).tobytes())
                    emit(StageProgress(title=title, done=int(words[-1] + 1) / len(self), run_seconds_left=None))
            emit(StageFinished(f"Looked up the {kind} of {len(self):,} distinct words"))
            return {}

        return self._cache.get(kind, [self._key, key], build).array("rows", dtype).reshape(len(self), -1)

    @contextmanager
    def _transient_words(self, attributes: Collection[int] | None) -> Iterator[None]:
        vocab: Any = self.vocab
        getters = vocab.lex_attr_getters
        try:
            if attributes is not None:
                keep_attributes(vocab, attributes)
            with vocab.memory_zone():
                yield
        finally:
            vocab.lex_attr_getters = getters


def keep_attributes(vocab: Any, attributes: Collection[int]) -> None:
    """Words that are added from now on get no other lexical attributes. The vocab itself reads the language's."""
    vocab.lex_attr_getters = {key: each for key, each in vocab.lex_attr_getters.items() if key in (*attributes, LANG)}

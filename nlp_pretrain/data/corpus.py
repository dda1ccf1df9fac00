"""A tokenised corpus on disk: writing it, and reading it through memory maps.

tokens       uint32, one for each token: twice its word's id, plus one if a space follows
starts       int64, where each text starts in `tokens`, and where the last ends
strings      UTF-8: each word's text, then its norm if that is not the usual one
string_ends  int64, where each of those strings ends, after a leading zero
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from preshed.maps import PreshMap
from spacy.tokens import Doc
from spacy.vocab import Vocab

from ..files import digest
from .cache import Cache, Entry
from .tokenise import Tokens, encode, token_attributes

MASK_TEXT = "[MASK]"
MASK_WORD = 0
_FILES = ("tokens", "starts", "strings", "string_ends")
_TABLE_BLOCK = 2048

Ids = NDArray[np.integer[Any]]


class CorpusWriter(ExitStack):
    def __init__(self, folder: Path, vocab: Vocab) -> None:
        super().__init__()
        self._files = {name: self.enter_context((folder / name).open("wb")) for name in _FILES}
        self._ids = PreshMap()
        self._n_words = self._n_bytes = self._n_tokens = 0
        self._write("starts", [0], np.int64)
        self._write("string_ends", [0], np.int64)
        self._word_ids(encode(vocab, [token_attributes(Doc(vocab, words=[MASK_TEXT]))], 0), 1)

    def add(self, tokens: Tokens, lengths: Sequence[int]) -> None:
        """Write the first of these tokens, as texts of these lengths."""
        if not (count := sum(lengths)):
            return
        local = tokens.words[:count]
        words = self._word_ids(tokens, int(local.max()) + 1)[local]
        self._write("tokens", 2 * words + tokens.spaces[:count], np.uint32)
        self._write("starts", self._n_tokens + np.cumsum(lengths), np.int64)
        self._n_tokens += count

    def _word_ids(self, tokens: Tokens, count: int) -> NDArray[np.int64]:
        ids, strings = [], []
        for key, text, norm in zip(tokens.keys[:count], tokens.texts, tokens.norms, strict=False):
            # The map can't hold zero, so it holds each id plus one.
            if not (stored := self._ids[key]):
                stored = self._ids[key] = self._n_words = self._n_words + 1
                strings += [text.encode(), norm.encode()]
            ids.append(stored - 1)
        self._write("string_ends", self._n_bytes + np.cumsum([len(string) for string in strings]), np.int64)
        self._n_bytes += self._files["strings"].write(b"".join(strings))
        return np.array(ids, np.int64)

    def _write(self, name: str, values: Any, dtype: DTypeLike) -> None:
        self._files[name].write(np.asarray(values, dtype).tobytes())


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

    def doc(self, words: Ids, spaces: NDArray[np.bool_] | None = None) -> Doc:
        """A Doc with the attributes that the tokenizer gave."""
        strings = self._strings.data
        starts, middles, ends = (self._ends[2 * words + offset] for offset in range(3))
        texts = [str(strings[a:b], "utf-8") for a, b in zip(starts.tolist(), middles.tolist(), strict=True)]
        doc = Doc(self.vocab, words=texts, spaces=None if spaces is None else spaces.tolist())
        for index in np.flatnonzero(ends > middles).tolist():
            doc[index].norm_ = str(strings[middles[index] : ends[index]], "utf-8")
        return doc

    def table(self, kind: str, key: Any, dtype: DTypeLike, rows_of: Callable[[Doc], Any]) -> NDArray[Any]:
        """A row for each word, worked out once and then memory-mapped. `key` is what else it depends on."""

        def build(folder: Path) -> dict[str, Any]:
            with (folder / "rows").open("wb") as file:
                for start in range(0, len(self), _TABLE_BLOCK):
                    with self.vocab.memory_zone():
                        rows = rows_of(self.doc(np.arange(start, min(start + _TABLE_BLOCK, len(self)))))
                    file.write(np.asarray(rows, dtype).tobytes())
            return {}

        return self._cache.get(kind, [self._key, key], build).array("rows", dtype).reshape(len(self), -1)


class Corpus:
    """Texts, none longer than the reader's `max_length`. `fingerprint` covers their tokens and nothing else."""

    def __init__(self, entry: Entry, lexicon: Lexicon) -> None:
        self.lexicon = lexicon
        self.facts = entry.facts
        self.tokens = entry.array("tokens", np.uint32)
        self.starts = entry.array("starts", np.int64)
        self.fingerprint = digest([entry.digests[name] for name in _FILES])

    def __len__(self) -> int:
        return len(self.starts) - 1

    def span(self, text: int) -> range:
        return range(self.starts[text], self.starts[text + 1])

    def read(self, spans: Sequence[range]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """The words in these spans of tokens, and whether a space follows each."""
        tokens = np.concatenate([self.tokens[span.start : span.stop] for span in spans]).astype(np.int64)
        return tokens >> 1, (tokens & 1).astype(bool)

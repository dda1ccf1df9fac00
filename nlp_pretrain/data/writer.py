"""Writing a tokenised corpus.

tokens       uint32, one for each token: 2 * word_id + has_space
starts       int64, where each text starts in `tokens`, and where the last ends
strings      UTF-8: each word's text, then its norm if that is not the lexeme's default
string_ends  int64, where each of those strings ends, after a leading zero
keys         uint64, a hash of each word
"""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from preshed.maps import PreshMap
from spacy.tokens import Doc
from spacy.vocab import Vocab

from ..utils.files import digest
from .cache import Cache, CacheEntry
from .lexicon import MASK_TEXT, Ids, Lexicon
from .tokenising.tokenise import Tokens, encode, token_attributes

_FILES = ("tokens", "starts", "strings", "string_ends", "keys")


class CorpusWriter(ExitStack):
    def __init__(self, folder: Path, vocab: Vocab) -> None:
        super().__init__()
        self._files = {name: self.enter_context((folder / name).open("wb")) for name in _FILES}
        self._ids = PreshMap()
        self._n_words = 0
        self._n_bytes = 0
        self._n_tokens = 0
        self._write("starts", [0], np.int64)
        self._write("string_ends", [0], np.int64)
        mask = encode(vocab, [token_attributes(Doc(vocab, words=[MASK_TEXT]))], min_length=0)
        self.word_ids(mask.keys, mask.texts, mask.norms)

    def add(self, tokens: Tokens, lengths: Sequence[int]) -> None:
        """Write the first `sum(lengths)` tokens, as texts of these lengths."""
        if not (count := sum(lengths)):
            return
        local = tokens.words[:count]
        words = self.word_ids(tokens.keys[: int(local.max()) + 1], tokens.texts, tokens.norms)[local]
        self._write("tokens", 2 * words + tokens.spaces[:count], np.uint32)
        self._write("starts", self._n_tokens + np.cumsum(lengths), np.int64)
        self._n_tokens += count

    def word_ids(self, keys: list[int], texts: list[str], norms: list[str]) -> NDArray[np.int64]:
        """The ids of the words with these keys, adding those that are new."""
        ids = []
        new_keys = []
        strings = []
        for key, text, norm in zip(keys, texts, norms, strict=False):
            # The map can't hold zero, so it holds each id plus one.
            if not (stored := self._ids[key]):
                self._n_words += 1
                stored = self._n_words
                self._ids[key] = stored
                new_keys.append(key)
                strings += [text.encode(), norm.encode()]
            ids.append(stored - 1)
        self._write("keys", new_keys, np.uint64)
        self._write("string_ends", self._n_bytes + np.cumsum([len(string) for string in strings]), np.int64)
        self._n_bytes += self._files["strings"].write(b"".join(strings))
        return np.array(ids, np.int64)

    def _write(self, name: str, values: ArrayLike, dtype: DTypeLike) -> None:
        self._files[name].write(np.asarray(values, dtype).tobytes())


def append_docs(
    base: Lexicon | None, docs: Sequence[Doc], vocab: Vocab, cache: Cache, vocab_key: str
) -> tuple[Lexicon, list[Ids]]:
    """A lexicon with the words of `base`, under the same ids, and those of the Docs. Also returns the Docs' tokens."""
    tokens = encode(vocab, map(token_attributes, docs), min_length=0)

    def build(folder: Path) -> dict[str, Any]:
        with CorpusWriter(folder, vocab) as writer:
            if base:
                keys = base.entry.array("keys", np.uint64)
                for words in base.blocks():
                    writer.word_ids(keys[words].tolist(), *base.strings(words))
            ids = writer.word_ids(tokens.keys, tokens.texts, tokens.norms)
        (folder / "appended").write_bytes(ids.tobytes())
        return {}

    entry = cache.get("lexicon", [base and base.entry.digests["keys"], digest(tokens.keys), vocab_key], build)
    joined = 2 * entry.array("appended", np.int64)[tokens.words] + tokens.spaces
    return Lexicon(entry, vocab, cache, vocab_key), np.split(joined, np.cumsum(tokens.lengths, dtype=int))[:-1]


def write_union(folder: Path, vocab: Vocab, members: Sequence[tuple[CacheEntry, Lexicon]]) -> dict[str, Any]:
    """Write the union of several lexicons, and for each a map from its word ids to the union's. No token is copied."""
    with CorpusWriter(folder, vocab) as writer:
        for index, (entry, lexicon) in enumerate(members):
            keys = entry.array("keys", np.uint64)
            with (folder / f"map-{index}").open("wb") as file:
                for words in lexicon.blocks():
                    file.write(writer.word_ids(keys[words].tolist(), *lexicon.strings(words)).tobytes())
    return {}

"""Static word vectors from a model's input embeddings, with no forward pass."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray

from ..utils.files import digest
from ..utils.pca import pca_projection
from .loading import load_model

# 31 MB in fp32, which spaCy's layer needs.
_MAX_VALUES = 60_000 * 128
# A key is a hash that can be guessed. So a word that the model lacks needs this many texts, and no digit.
MIN_TEXTS = 5
# Partial whitening, and a length at which the vectors weigh about as much as spaCy's hashed embeddings.
_WHITENING = 0.5
_LENGTH = 0.35
_MAX_SUBWORDS = 8
_BLOCK = 10_000


@dataclass(frozen=True)
class WordCounts:
    """Of the raw text, by the word's form."""

    tokens: Mapping[str, int]
    texts: Mapping[str, int]


class Embeddings:
    def __init__(self, name: str) -> None:
        loaded = load_model(name, 1)
        self._tokenizer = loaded.tokenizer
        self._table = loaded.model.get_input_embeddings().weight.detach()
        self.weights_digest = loaded.fingerprint
        self.fingerprint = digest(loaded.fingerprint, loaded.setup)
        upper, lower = self._subwords(["Word", "word"])
        self.is_uncased = upper == lower

    def word_vectors(self, counts: WordCounts, width: int) -> tuple[list[str], NDArray[np.float32]]:
        """The commonest words of the text, and then the model's own, each with its vector.

        That is the mean of its subwords' embeddings, reduced by a PCA in which a word weighs the root of its count.
        """
        max_rows = _MAX_VALUES // width
        found = dict(islice(self._of_text(counts), max_rows))
        characters = set().union(*found) or None
        own = ((word, ids) for word, ids in self._own_words(characters) if word not in found)
        found |= dict(islice(own, max_rows - len(found)))
        ids = torch.tensor([each for subwords in found.values() for each in subwords])
        sizes = torch.tensor([len(subwords) for subwords in found.values()])
        rows = torch.nn.functional.embedding_bag(ids, self._table, sizes.cumsum(0) - sizes, mode="mean").numpy()
        weights = np.sqrt([counts.tokens.get(word, 0 if counts.tokens else 1) for word in found], dtype=np.float32)
        rows -= weights @ rows / weights.sum()
        width = min(width, rows.shape[1])
        rows = rows @ pca_projection(rows[weights > 0] * np.sqrt(weights[weights > 0])[:, None], width, _WHITENING)
        rows *= _LENGTH * np.sqrt(width) / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9)
        return list(found), rows.astype(np.float32)

    def _of_text(self, counts: WordCounts) -> Iterator[tuple[str, list[int]]]:
        words = sorted((word for word in counts.tokens if word.strip()), key=lambda word: (-counts.tokens[word], word))
        for start in range(0, len(words), _BLOCK):
            block = words[start : start + _BLOCK]
            for word, ids in zip(block, self._subwords(block), strict=True):
                is_common = counts.texts[word] >= MIN_TEXTS and not any(map(str.isdigit, word))
                if ids and self._tokenizer.unk_token_id not in ids and (is_common or self._spells(ids, word)):
                    yield word, ids[:_MAX_SUBWORDS]

    def _own_words(self, characters: set[str] | None) -> Iterator[tuple[str, list[int]]]:
        """Those in the text's script, in the vocabulary's order, which is about that of their frequency."""
        size = min(len(self._tokenizer), len(self._table))
        for start in range(0, size, _BLOCK):
            pieces = self._tokenizer.convert_ids_to_tokens(list(range(start, min(size, start + _BLOCK))))
            words = [self._tokenizer.convert_tokens_to_string([piece]).strip() for piece in pieces if piece]
            words = [word for word in words if word.isalpha() and (characters is None or characters.issuperset(word))]
            yield from ((word, ids) for word, ids in zip(words, self._subwords(words), strict=True) if len(ids) == 1)

    def _spells(self, ids: Sequence[int], word: str) -> bool:
        """Whether it is one of the model's own words."""
        return len(ids) == 1 and self._tokenizer.decode(ids).strip() == word

    def _subwords(self, words: Sequence[str]) -> list[list[int]]:
        """As after a space."""
        if not words:
            return []
        found = self._tokenizer([f" {word}" for word in words], add_special_tokens=False, verbose=False)["input_ids"]
        # SentencePiece puts a lone word marker before punctuation and Chinese.
        marker = self._tokenizer.convert_tokens_to_ids("▁")
        return [ids[1:] if len(ids) > 1 and ids[0] == marker != self._tokenizer.unk_token_id else ids for ids in found]

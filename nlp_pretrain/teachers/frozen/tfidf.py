"""A text's words as features. One word may decide a category, and an encoder's mean over a long text blurs it."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from spacy.tokens import Doc

_MAX_WORDS = 2048


class Tfidf:
    def __init__(self, words: Sequence[tuple[int, float]]) -> None:
        """Each word's key, and its inverse document frequency."""
        self.words = words
        self._columns = {word: (column, weight) for column, (word, weight) in enumerate(words)}

    @classmethod
    def of(cls, docs: Sequence[Doc]) -> "Tfidf":
        """It knows the commonest words of those that are in several of these Docs."""
        counts = Counter(word for doc in docs for word in sorted({token.lower for token in doc}))
        return cls([(word, math.log(len(docs) / count)) for word, count in counts.most_common(_MAX_WORDS) if count > 1])

    def encode(self, docs: Sequence[Doc]) -> torch.Tensor:
        """(n_docs, n_words) in fp16: rows of (1 + log(count)) * log(n_texts / n_texts with the word), of length 1."""
        rows = np.zeros((len(docs), len(self._columns)), np.float32)
        for row, doc in zip(rows, docs, strict=True):
            for word, count in Counter(doc.to_array("LOWER").tolist()).items():
                if found := self._columns.get(word):
                    row[found[0]] = (1 + math.log(count)) * found[1]
        return torch.nn.functional.normalize(torch.from_numpy(rows)).half()

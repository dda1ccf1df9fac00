"""A batch of Docs as arrays, with a row for each token."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from spacy.tokens import Doc

Values = NDArray[np.uint64]


class DocBatch:
    def __init__(self, docs: Sequence[Doc]) -> None:
        """It must have a token."""
        self.docs = docs
        self.vocab = docs[0].vocab
        self.lengths = np.fromiter(map(len, docs), np.int64, len(docs))
        # Each Doc's first token, and then the number of tokens.
        self.bounds = np.append(0, np.cumsum(self.lengths))
        self.texts = [slice(*pair) for pair in pairwise(self.bounds.tolist())]

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def __iter__(self) -> Iterator[tuple[Doc, slice]]:
        return zip(self.docs, self.texts, strict=True)

    def read(self, *attributes: int) -> Values:
        """(attributes, tokens)"""
        names: Any = list(attributes)
        rows: Any = np.concatenate([doc.to_array(names) for doc in self.docs])
        return cast(Values, rows.reshape(len(self), -1).T)

    def write(self, columns: dict[int, NDArray[Any]]) -> None:
        attributes: Any = list(columns)
        rows: Any = np.stack([column.astype(np.uint64) for column in columns.values()], axis=1)
        for doc, text in self:
            doc.from_array(attributes, rows[text])

    def text_of(self, tokens: NDArray[np.integer[Any]]) -> NDArray[np.int64]:
        """The index of each one's Doc."""
        return np.searchsorted(self.bounds, tokens, side="right") - 1


def distinct(columns: Sequence[NDArray[Any]]) -> tuple[Values, NDArray[np.intp], NDArray[np.intp]]:
    """A hash of each distinct row of these columns, a row that has it, and each row's index among them."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        keys = (keys ^ (keys >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9) + column.astype(np.uint64)
    unique, indices = np.unique(keys, return_inverse=True)
    examples = np.empty(len(unique), np.intp)
    examples[indices] = np.arange(len(keys))
    return unique, examples, indices

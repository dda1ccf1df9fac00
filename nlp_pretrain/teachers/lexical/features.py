"""Vectors for whole texts, as rows of length 1. No label has a part in them."""

import zlib
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from spacy.attrs import LOWER, ORTH
from spacy.tokens import Doc

from ...data.batch import splitmix64

Rows = NDArray[np.float32]
# Of the hashed features. Their collisions add noise of 1 / sqrt(width) to a cosine.
_WIDTH = 4096
_GRAM_SIZES = (3, 4, 5)
_MAX_TOKENS = 500


def normalised(rows: NDArray[Any]) -> Rows:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(rows / np.maximum(lengths, 1e-9), np.float32)


class Tfidf:
    """Of words, their pairs and their character n-grams: (1 + log(count)) * log(1 + n_texts / n_texts with it)."""

    def __init__(self, docs: Sequence[Doc]) -> None:
        self._n_texts = len(docs)
        self._keys, self._counts = np.unique(_features(docs)[1], return_counts=True)

    def encode(self, docs: Sequence[Doc]) -> Rows:
        texts, keys, counts = _features(docs)
        rows = np.zeros((len(docs), _WIDTH), np.float32)
        if len(self._keys):
            places = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
            n_texts = np.where(self._keys[places] == keys, self._counts[places], 1)
            hashes = splitmix64(keys)
            values = (1 + np.log(counts)) * np.log1p(self._n_texts / n_texts) * np.where(hashes >> np.uint64(63), 1, -1)
            np.add.at(rows, (texts, (hashes % np.uint64(_WIDTH)).astype(np.int64)), values.astype(np.float32))
        return normalised(rows)


def tfidf(docs: Sequence[Doc]) -> Rows:
    return Tfidf(docs).encode(docs)


def _features(docs: Sequence[Doc]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """For each feature of each text: the text's number, the feature's hash, and its count."""

    @cache
    def grams(word: int) -> list[int]:
        text = f" {docs[0].vocab.strings[word][:30]} ".encode(errors="replace")
        return [zlib.crc32(text[i : i + size]) for size in _GRAM_SIZES for i in range(len(text) - size + 1)]

    found = []
    for doc in docs:
        words: Any = doc.to_array(LOWER)[:_MAX_TOKENS]
        spelt = np.array([gram for word in words.tolist() for gram in grams(word)], np.uint64)
        found.append(np.unique(np.concatenate([words, splitmix64(words[:-1]) + words[1:], spelt]), return_counts=True))
    keys, counts = map(np.concatenate, zip(*found, strict=True))
    return np.repeat(np.arange(len(docs)), [len(own) for own, _ in found]), keys, counts


def mean_vectors(docs: Sequence[Doc]) -> Rows | None:
    """Of the words' static vectors, if the vocab has a table of them. Common words weigh less (Arora et al., 2017)."""
    vectors: Any = docs[0].vocab.vectors
    if getattr(vectors, "mode", None) != "default" or not vectors.size:
        return None
    found = [np.asarray(vectors.find(keys=doc.to_array(vectors.attr or ORTH)[:_MAX_TOKENS])) for doc in docs]
    found = [own[own >= 0].astype(np.int64) for own in found]
    counts = np.bincount(np.concatenate(found), minlength=len(vectors.data))
    weights = 1 / (1 + 300 * counts / max(1, counts.sum()))
    means = normalised(np.stack([weights[own] @ vectors.data[own] for own in found]))
    return normalised(means - means.mean(axis=0))

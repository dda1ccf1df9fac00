"""Between a text's subwords and its spaCy tokens."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ..data.lexicon import Ids


@dataclass(frozen=True)
class Passage:
    """A text, and where in it each token starts and ends. Only the `wanted` tokens need targets."""

    text: str
    starts: Ids
    ends: Ids
    wanted: slice

    @classmethod
    def of(cls, words: list[str], spaces: Any, wanted: slice = slice(None)) -> "Passage":
        lengths = np.array([len(word) for word in words])
        starts = np.cumsum(lengths + spaces) - lengths - spaces
        text = "".join(word + " " * space for word, space in zip(words, spaces.tolist(), strict=True))
        return cls(text, starts, starts + lengths, wanted)


@dataclass(frozen=True)
class Window:
    """The subwords that the teacher sees together, and those of them whose states are used."""

    seen: slice
    kept: slice


def windows(length: int, size: int) -> list[Window]:
    """As few as cover the subwords. Each subword is kept once, with an eighth of a window on either side."""
    if length <= size:
        return [Window(slice(0, length), slice(0, length))] if length else []
    margin = size // 8
    count = math.ceil((length - 2 * margin) / (size - 2 * margin))
    cuts = [0, *(margin + (length - 2 * margin) * number // count for number in range(1, count)), length]
    return [
        Window(slice(max(0, start - margin), min(length, stop + margin)), slice(start, stop))
        for start, stop in pairwise(cuts)
    ]


def pool(passage: Passage, offsets: Ids, states: Any) -> Any:
    """For each wanted token, the mean state of the subwords that share a character with it, or zeros."""
    # A piece that stands for no character, such as a lone word marker, belongs to no token.
    has_characters = offsets[:, 1] > offsets[:, 0]
    starts, ends = np.maximum.accumulate(offsets[has_characters], axis=0).T
    first = np.searchsorted(ends, passage.starts[passage.wanted], side="right")
    counts = np.searchsorted(starts, passage.ends[passage.wanted], side="left") - first
    states = states[has_characters]
    pooled = np.zeros((len(first), states.shape[1]), np.float32)
    pooled[counts == 1] = states[first[counts == 1]]
    for token in np.flatnonzero(counts > 1):
        pooled[token] = states[first[token] : first[token] + counts[token]].mean(axis=0)
    return pooled

"""Aligning a transformer's subwords with spaCy's tokens, and splitting long texts into overlapping windows."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.lexicon import Ids


@dataclass(frozen=True)
class Passage:
    """A text with its tokens' character offsets. Only the `wanted` tokens need targets."""

    text: str
    starts: Ids
    ends: Ids
    wanted: slice

    @classmethod
    def of(cls, words: list[str], spaces: NDArray[np.bool_], wanted: slice = slice(None)) -> "Passage":
        lengths = np.array([len(word) for word in words])
        starts = np.cumsum(lengths + spaces) - lengths - spaces
        text = "".join(f"{word} " if space else word for word, space in zip(words, spaces.tolist(), strict=True))
        return cls(text, starts, starts + lengths, wanted)


@dataclass(frozen=True)
class Window:
    """Ranges of subwords: the teacher encodes `context` as one sequence, and the states in `output` are used."""

    context: slice
    output: slice

    @property
    def output_in_context(self) -> slice:
        return slice(self.output.start - self.context.start, self.output.stop - self.context.start)


def windows(length: int, size: int) -> list[Window]:
    """The fewest windows of `size` that cover `length` subwords. Outputs are disjoint, with margins of `size // 8`."""
    if length <= size:
        return [Window(slice(0, length), slice(0, length))] if length else []
    margin = size // 8
    count = math.ceil((length - 2 * margin) / (size - 2 * margin))
    cuts = [0, *(margin + (length - 2 * margin) * number // count for number in range(1, count)), length]
    return [
        Window(slice(max(0, start - margin), min(length, stop + margin)), slice(start, stop))
        for start, stop in pairwise(cuts)
    ]


def mean_pool(passage: Passage, offsets: Ids, states: NDArray[np.float32]) -> NDArray[np.float32]:
    """For each wanted token, the mean state of the subwords that overlap it, or zeros if none does.

    `offsets` is (n_subwords, 2), in characters. `states` is (n_subwords, width), and the result (n_wanted, width).
    """
    # A subword that stands for no character, such as a lone word marker, belongs to no token.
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


def special_tokens(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The ids that go before and after a sequence, such as [CLS] and [SEP]."""
    sample = tokenizer("a", return_special_tokens_mask=True)
    inside = np.flatnonzero(np.equal(sample["special_tokens_mask"], 0))
    return sample["input_ids"][: inside[0]], sample["input_ids"][inside[-1] + 1 :]

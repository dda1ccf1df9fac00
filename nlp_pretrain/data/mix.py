"""The validation split, and the order of the texts in each epoch."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from .corpus import Corpus, Span
from .lexicon import Ids

MAX_VALID_WORDS = 50_000
# Ids of random streams. The sampler has the others.
_HOLD_OUT = 0
_ORDER = 2


class Mix:
    """Weighted sampling from the training corpora. An epoch has as many words as they have together.

    Each corpus is an endless series of passes, so a small one repeats within an epoch, and a large one
    continues in the next epoch from where it was.
    """

    def __init__(
        self, corpus: Corpus, valid_share: float, shuffle: bool, random: Callable[..., np.random.Generator]
    ) -> None:
        """`random` returns the generator for a stream, which is given as a sequence of integers."""
        self._parts = corpus.train
        self._shuffle = shuffle
        self._random = random
        weights = np.array(corpus.weights or [part.n_words for part in corpus.train], float)
        shares = weights / weights.sum()
        self.held_out: list[Span] = []
        # For each part, the indices of its training texts, and how many words they have.
        self._texts: list[Ids] = []
        n_words = []
        for index, part in enumerate(corpus.train):
            lengths = np.diff(part.starts)
            texts = part.texts
            n_drawn = 0 if corpus.valid else int(valid_share * len(texts))
            drawn = random(_HOLD_OUT, index).permutation(texts)[:n_drawn]
            held_out = np.sort(drawn[np.cumsum(lengths[drawn]) <= MAX_VALID_WORDS * shares[index]])
            self.held_out += map(part.span, held_out)
            self._texts.append(np.delete(texts, np.searchsorted(texts, held_out)))
            n_words.append(part.n_words - int(lengths[held_out].sum()))
        passes = shares * sum(n_words) / n_words if corpus.weights else np.ones(len(n_words))
        self._texts_per_epoch = [
            max(1, round(len(texts) * n_passes)) for texts, n_passes in zip(self._texts, passes, strict=True)
        ]
        self.epoch_words = sum(
            count * total // len(texts)
            for count, total, texts in zip(self._texts_per_epoch, n_words, self._texts, strict=True)
        )

    def epoch(self, epoch: int) -> Iterator[Span]:
        streams = [self._epoch_of_part(index, epoch) for index in range(len(self._parts))]
        if len(streams) == 1:
            return streams[0]
        # Interleave the parts evenly, so that every batch has the mix's proportions.
        positions = np.concatenate([(np.arange(count) + 0.5) / count for count in self._texts_per_epoch])
        part_indices = np.repeat(np.arange(len(streams), dtype=np.uint16), self._texts_per_epoch)
        return (next(streams[index]) for index in part_indices[np.argsort(positions, kind="stable")])

    def _epoch_of_part(self, index: int, epoch: int) -> Iterator[Span]:
        """The epoch's slice of a part's series of passes. Each pass is shuffled separately."""
        texts = self._texts[index]
        start = epoch * self._texts_per_epoch[index]
        stop = start + self._texts_per_epoch[index]
        for number in range(start // len(texts), math.ceil(stop / len(texts))):
            order = self._random(_ORDER, index, number).permutation(texts) if self._shuffle else texts
            offset = number * len(texts)
            yield from self._parts[index].spans(order[max(0, start - offset) : stop - offset])

"""Which texts are held out, and which make up each epoch."""

from collections.abc import Callable, Iterator

import numpy as np

from .corpus import Corpus, Span
from .lexicon import Ids

MAX_VALID_WORDS = 50_000
_HOLD_OUT, _ORDER = 0, 2


class Mix:
    """An epoch has as many words as the corpora together, in the shares that their weights give.

    Each corpus is an endless series of passes, so a small one repeats within an epoch, and a large one
    goes on in the next epoch from where it was.
    """

    def __init__(
        self, corpus: Corpus, valid_share: float, shuffle: bool, random: Callable[..., np.random.Generator]
    ) -> None:
        self._parts, self._shuffle, self._random = corpus.train, shuffle, random
        weights = np.array(corpus.weights or [part.n_words for part in corpus.train], float)
        shares = weights / weights.sum()
        self.held_out: list[Span] = []
        self._texts: list[Ids] = []
        words = []
        for index, part in enumerate(corpus.train):
            lengths, texts = np.diff(part.starts), part.texts
            drawn = random(_HOLD_OUT, index).permutation(texts)[: 0 if corpus.valid else int(valid_share * len(texts))]
            held_out = np.sort(drawn[np.cumsum(lengths[drawn]) <= MAX_VALID_WORDS * shares[index]])
            self.held_out += map(part.span, held_out)
            self._texts.append(np.delete(texts, np.searchsorted(texts, held_out)))
            words.append(part.n_words - int(lengths[held_out].sum()))
        passes = shares * sum(words) / words if corpus.weights else np.ones(len(words))
        self._counts = [max(1, round(len(texts) * each)) for texts, each in zip(self._texts, passes, strict=True)]
        self.epoch_words = sum(
            count * total // len(texts) for count, total, texts in zip(self._counts, words, self._texts, strict=True)
        )

    def epoch(self, epoch: int) -> Iterator[Span]:
        streams = [self._draw(index, epoch) for index in range(len(self._parts))]
        if len(streams) == 1:
            return streams[0]
        # Spread evenly, so that every batch has the mix's proportions.
        places = np.concatenate([(np.arange(count) + 0.5) / count for count in self._counts])
        turns = np.repeat(np.arange(len(streams), dtype=np.uint16), self._counts)[np.argsort(places, kind="stable")]
        return (next(streams[turn]) for turn in turns)

    def _draw(self, index: int, epoch: int) -> Iterator[Span]:
        texts, count = self._texts[index], self._counts[index]
        start, stop = epoch * count, (epoch + 1) * count
        for number in range(start // len(texts), -(-stop // len(texts))):
            order = self._random(_ORDER, index, number).permutation(texts) if self._shuffle else texts
            yield from self._parts[index].spans(order[max(0, start - number * len(texts)) : stop - number * len(texts)])

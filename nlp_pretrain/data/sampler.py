"""Which texts make which batch. Every batch is a function of the seed, the epoch and its number."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
from spacy.tokens import Doc
from spacy.training import minibatch_by_words
from thinc.api import fix_random_seed

from ..config.functions import called_functions, is_stock, resolve
from ..config.load import Settings
from ..config.tree import function_calls
from ..errors import ConfigError
from .batch import Batch, mask_batch
from .corpus import Corpus, Part, Span, read_spans
from .mix import Mix

_VALID_BATCH_WORDS = 3000
_STEPS_AT_ONCE = 16
_SPAN_KEY = "nlp_pretrain.span"
# Each use of randomness has a stream of its own. 0 and 2 are the mix's.
_VALID_MASKS, _MASKS, _BATCHER = 1, 3, 4


@dataclass(frozen=True)
class Partition:
    """One worker's batches: of every `size` in a row, number `rank`. `beat` is called as each is passed."""

    rank: int = 0
    size: int = 1
    heartbeat: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class Step:
    """One worker's batches in an optimizer step, and how many batches and words all workers have in it."""

    own_batches: list[Batch]
    n_batches: int
    words: int


_ALL = Partition()


class Sampler:
    def __init__(self, corpus: Corpus, settings: Settings) -> None:
        self._corpus = corpus
        self._seed, self._run = settings.seed, settings.run
        block = settings.batcher
        _, _, function = next(called_functions(block, "pretraining.batcher"))
        self._needs_docs = not is_stock(function) or block.get("get_length") is not None
        # A schedule in a batcher goes on from one epoch to the next.
        self._has_memory = self._needs_docs or len(list(function_calls(block, ""))) > 1
        self._epochs_drawn = 0

        self._mix = Mix(corpus, self._run.valid_share, self._run.shuffle, self._random)
        self.train_words = self._mix.epoch_words
        self.valid_words = corpus.valid.n_words if corpus.valid else sum(map(len, self._mix.held_out))
        self.test_words = corpus.test.n_words if corpus.test else 0

        # A trial, so that a batcher that gives nothing is refused at once. It may use up a schedule's values.
        self._batcher: Callable[[Iterable[Any]], Iterable[Any]] = resolve(block, "pretraining.batcher")
        self.first = self._masked(next(self._groups(0)), _MASKS, 0, 0)
        self._batcher = resolve(block, "pretraining.batcher")

    def steps(self, epoch: int, start: int, share: Partition = _ALL) -> Iterator[Step]:
        """An epoch's batches from number `start` on, grouped into optimizer steps. The last may be short."""
        steps = self._steps(epoch, start, share)
        # Made alone, each would wait for this code to come back into the cache, and all threads with it.
        return steps if self._has_memory else chain.from_iterable(iter(lambda: list(islice(steps, _STEPS_AT_ONCE)), []))

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        """An epoch's batches from number `start` on. Epochs must be asked for in rising order."""
        return (batch for step in self._steps(epoch, start, _ALL) for batch in step.own_batches)

    def validation(self, share: Partition = _ALL) -> Iterator[Batch]:
        return self._fixed(_spans(self._corpus.valid) if self._corpus.valid else self._mix.held_out, share)

    def test(self, share: Partition = _ALL) -> Iterator[Batch]:
        return self._fixed(_spans(self._corpus.test) if self._corpus.test else [], share)

    def _steps(self, epoch: int, start: int, share: Partition) -> Iterator[Step]:
        groups = islice(enumerate(self._seek(epoch, share.heartbeat)), start, None)
        while step := list(islice(groups, self._run.accumulate * share.size)):
            own = [self._masked(spans, _MASKS, epoch, number) for number, spans in step[share.rank :: share.size]]
            yield Step(own, len(step), sum(span.stop - span.start for _, spans in step for span in spans))

    def _seek(self, epoch: int, heartbeat: Callable[[], None]) -> Iterator[list[Span]]:
        """An epoch's groups of texts, once the batcher has been through the epochs before."""
        first, self._epochs_drawn = self._epochs_drawn if self._has_memory else epoch, epoch + 1
        for each in range(min(first, epoch), epoch + 1):
            for spans in self._groups(each):
                heartbeat()
                if each == epoch:
                    yield spans

    def _masked(self, spans: list[Span], *stream: int) -> Batch:
        return mask_batch(self._corpus, spans, self._run.mask_rate, self._random(*stream))

    def _fixed(self, texts: Iterable[Span], share: Partition) -> Iterator[Batch]:
        """The same batches, with the same masks, every time."""
        groups: Iterable[Any] = minibatch_by_words(texts, _VALID_BATCH_WORDS)
        for number, spans in islice(enumerate(groups), share.rank, None, share.size):
            share.heartbeat()
            yield self._masked(spans, _VALID_MASKS, number)

    def _groups(self, epoch: int) -> Iterator[list[Span]]:
        """A stock batcher asks only for lengths, which a span has."""
        spans = self._mix.epoch(epoch)
        if self._needs_docs:
            groups = ([_span_of(doc) for doc in group] for group in self._doc_groups(spans, epoch))
        else:
            groups = (group for group in self._batcher(spans))
        is_empty = True
        try:
            for group in filter(None, groups):
                is_empty = False
                yield group
        except RuntimeError as error:
            if not isinstance(error.__cause__, StopIteration):
                raise
            raise ConfigError("pretraining.batcher: its sizes ran out. Give a number or an endless schedule.") from None
        if is_empty:
            raise ConfigError("pretraining.batcher gives no batches. Raise its size, or turn discard_oversize off.")

    def _doc_groups(self, spans: Iterable[Span], epoch: int) -> Iterator[list[Doc]]:
        """Run a user's batcher with the global generators seeded, so that a replay draws the same numbers."""
        seeds = self._random(_BATCHER, epoch)
        fix_random_seed(int(seeds.integers(2**32)))
        for group in self._batcher(map(self._doc, spans)):
            yield group
            fix_random_seed(int(seeds.integers(2**32)))

    def _doc(self, span: Span) -> Doc:
        doc = self._corpus.lexicon.doc(*read_spans([span]))
        doc.user_data[_SPAN_KEY] = span
        return doc

    def _random(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=stream))


def _span_of(doc: Any) -> Span:
    if not isinstance(doc, Doc) or _SPAN_KEY not in doc.user_data:
        raise ConfigError("pretraining.batcher must give lists of the Docs that it is given.")
    return doc.user_data[_SPAN_KEY]


def _spans(part: Part) -> Iterator[Span]:
    return part.spans(part.texts)

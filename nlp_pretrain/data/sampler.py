"""Grouping texts into batches and steps. Every batch is a function of the seed, the epoch and its number."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, Generic, TypeVar

import numpy as np
from spacy.tokens import Doc
from spacy.training import minibatch_by_words
from thinc.api import fix_random_seed

from ..config.functions import called_functions, is_stock, resolve
from ..config.load import Settings
from ..config.tree import function_calls
from ..errors import ConfigError
from ..events import Emit, RunWarning, ignore
from .batch import Batch, mask_batch
from .corpus import Corpus, Part, Span, read_spans
from .mix import Mix

_VALID_BATCH_WORDS = 3000
_SPAN_KEY = "nlp_pretrain.span"
# Ids of independent random streams. 0 and 2 are in mix.py.
_VALID_MASKS = 1
_MASKS = 3
_BATCHER = 4

# A task's own kind of batch.
BatchT = TypeVar("BatchT")


@dataclass(frozen=True)
class Partition:
    """One rank's batches, `batches[rank::size]`. `heartbeat` is called regularly while iterating over them."""

    rank: int = 0
    size: int = 1
    heartbeat: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class StepBatches(Generic[BatchT]):
    """This rank's batches in an optimizer step. `n_batches` and `words` are the totals over all ranks."""

    own_batches: list[BatchT]
    n_batches: int
    words: int


_SINGLE_RANK = Partition()


class Sampler:
    def __init__(self, corpus: Corpus, settings: Settings, emit: Emit = ignore) -> None:
        self._corpus = corpus
        self._emit = emit
        self._seed = settings.seed
        self._run = settings.run
        block = settings.batcher
        _, _, function = next(called_functions(block, "pretraining.batcher"))
        self._needs_docs = not is_stock(function) or block.get("get_length") is not None
        # A custom batcher, or one with a size schedule, carries state from one epoch to the next.
        self.is_stateful = self._needs_docs or len(list(function_calls(block, ""))) > 1
        self._next_epoch = 0
        # How many texts the batcher leaves out of an epoch. For a user's own, it is known once an epoch is over.
        self.n_discarded = 0

        self._mix = Mix(corpus, self._run.valid_share, self._run.shuffle, self._random)
        self.train_words = self._mix.epoch_words
        self.valid_words = corpus.valid.n_words if corpus.valid else sum(map(len, self._mix.held_out))

        # Draw a batch now, so that a batcher that gives none is refused at once. That may advance a schedule, so
        # the batcher is then built again.
        self._batcher: Callable[[Iterable[Any]], Iterable[Any]] = resolve(block, "pretraining.batcher")
        self.first = self._masked(next(self._groups(0)), _MASKS, 0, 0)
        self._batcher = resolve(block, "pretraining.batcher")
        if block.get("discard_oversize"):
            deque(self._groups(0), maxlen=0)
            self._batcher = resolve(block, "pretraining.batcher")

    def steps(self, epoch: int, start: int, partition: Partition = _SINGLE_RANK) -> Iterator[StepBatches[Batch]]:
        """An epoch's batches from number `start` on, grouped into optimizer steps. The last may be short."""
        groups = islice(enumerate(self._seek(epoch, partition.heartbeat)), start, None)
        while step := list(islice(groups, self._run.accumulate * partition.size)):
            own = [
                self._masked(spans, _MASKS, epoch, number) for number, spans in step[partition.rank :: partition.size]
            ]
            yield StepBatches(own, len(step), sum(span.stop - span.start for _, spans in step for span in spans))

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        """An epoch's batches from number `start` on. Epochs must be requested in increasing order."""
        return (batch for step in self.steps(epoch, start, _SINGLE_RANK) for batch in step.own_batches)

    def validation(self, partition: Partition = _SINGLE_RANK) -> Iterator[Batch]:
        return self._eval_batches(_spans(self._corpus.valid) if self._corpus.valid else self._mix.held_out, partition)

    def test(self, partition: Partition = _SINGLE_RANK) -> Iterator[Batch]:
        return self._eval_batches(_spans(self._corpus.test) if self._corpus.test else [], partition)

    def _seek(self, epoch: int, heartbeat: Callable[[], None]) -> Iterator[list[Span]]:
        """An epoch's groups of texts, after replaying any skipped epochs through a stateful batcher."""
        first = min(self._next_epoch, epoch) if self.is_stateful else epoch
        self._next_epoch = epoch + 1
        for current in range(first, epoch + 1):
            for spans in self._groups(current):
                heartbeat()
                if current == epoch:
                    yield spans

    def _masked(self, spans: list[Span], *stream: int) -> Batch:
        return mask_batch(self._corpus, spans, self._run.mask_rate, self._random(*stream))

    def _eval_batches(self, texts: Iterable[Span], partition: Partition) -> Iterator[Batch]:
        """The same batches, with the same masks, every time."""
        groups: Iterable[Any] = minibatch_by_words(texts, _VALID_BATCH_WORDS)
        for number, spans in islice(enumerate(groups), partition.rank, None, partition.size):
            partition.heartbeat()
            yield self._masked(spans, _VALID_MASKS, number)

    def _groups(self, epoch: int) -> Iterator[list[Span]]:
        """Run the batcher over an epoch. spaCy's own need only lengths, so they get spans in place of Docs."""
        n_given = count()
        spans = (span for span, _ in zip(self._mix.epoch(epoch), n_given, strict=False))
        if self._needs_docs:
            groups = ([_span_of(doc) for doc in group] for group in self._doc_groups(spans, epoch))
        else:
            groups = (group for group in self._batcher(spans))
        n_batched = 0
        try:
            for group in filter(None, groups):
                n_batched += len(group)
                yield group
        except RuntimeError as error:
            if not isinstance(error.__cause__, StopIteration):
                raise
            raise ConfigError("pretraining.batcher: its sizes ran out. Give a number or an endless schedule.") from None
        if not n_batched:
            raise ConfigError("pretraining.batcher gives no batches. Raise its size, or turn discard_oversize off.")
        self._note_discarded(next(n_given) - n_batched)

    def _note_discarded(self, n_texts: int) -> None:
        if n_texts > 0 and not self.n_discarded:
            self.n_discarded = n_texts
            self._emit(
                RunWarning(
                    f"pretraining.batcher leaves out {n_texts:,} {'text' if n_texts == 1 else 'texts'} in an epoch.\n"
                    "To train on them all, turn its discard_oversize off, raise its size, or lower max_length."
                )
            )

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

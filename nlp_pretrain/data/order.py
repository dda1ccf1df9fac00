"""Which texts make which batch. Every batch is a function of the seed, the epoch and its number."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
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
from .corpus import Corpus, Ids

MAX_VALID_WORDS = 50_000
_VALID_BATCH_WORDS = 3000
_SPAN_KEY = "nlp_pretrain.span"
# Each use of randomness has a stream of its own.
_HOLD_OUT, _VALID_MASKS, _ORDER, _MASKS = range(4)


class Batches:
    def __init__(self, corpus: Corpus, settings: Settings) -> None:
        self._corpus = corpus
        self._seed, self._run = settings.seed, settings.run
        block = settings.batcher
        _, _, function = next(called_functions(block, "pretraining.batcher"))
        self._needs_docs = not is_stock(function) or block.get("get_length") is not None
        # A schedule in a batcher goes on from one epoch to the next.
        self._has_memory = self._needs_docs or len(list(function_calls(block, ""))) > 1
        self._epochs_drawn = 0

        lengths = np.diff(corpus.starts)
        candidates = self._random(_HOLD_OUT).permutation(len(corpus))[: int(self._run.valid_share * len(corpus))]
        self._valid = np.sort(candidates[np.cumsum(lengths[candidates]) <= MAX_VALID_WORDS])
        self.valid_words = int(lengths[self._valid].sum())
        self.train_words = len(corpus.tokens) - self.valid_words

        # A trial, so that a batcher that gives nothing is refused at once. It may use up a schedule's values.
        self._batcher: Callable[[Iterable[Any]], Iterable[Any]] = resolve(block, "pretraining.batcher")
        self.first_batch_words = sum(map(len, next(self._groups(0))))
        self._batcher = resolve(block, "pretraining.batcher")

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        """An epoch's batches from number `start` on. Epochs must be asked for in rising order."""
        for earlier in range(self._epochs_drawn, epoch if self._has_memory else 0):
            for _ in self._groups(earlier):
                pass
        self._epochs_drawn = epoch + 1
        for number, spans in islice(enumerate(self._groups(epoch)), start, None):
            yield mask_batch(self._corpus, spans, self._run.mask_rate, self._random(_MASKS, epoch, number))

    def validation(self) -> Iterator[Batch]:
        """The held-out texts, with the same masks every time."""
        groups = minibatch_by_words(map(self._corpus.span, self._valid), _VALID_BATCH_WORDS)
        for number, spans in enumerate(groups):
            yield mask_batch(self._corpus, spans, self._run.mask_rate, self._random(_VALID_MASKS, number))

    def _order(self, epoch: int) -> Ids:
        texts = np.delete(np.arange(len(self._corpus), dtype=np.uint32), self._valid)
        if self._run.shuffle:
            self._random(_ORDER, epoch).shuffle(texts)
        return texts

    def _groups(self, epoch: int) -> Iterator[list[range]]:
        """A stock batcher asks only for lengths, which a range has."""
        spans = map(self._corpus.span, self._order(epoch))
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

    def _doc_groups(self, spans: Iterable[range], epoch: int) -> Iterator[list[Doc]]:
        """Run a user's batcher with the global generators seeded, so that a replay draws the same numbers."""
        seeds = self._random(_ORDER, epoch, 1)
        fix_random_seed(int(seeds.integers(2**32)))
        for group in self._batcher(map(self._doc, spans)):
            yield group
            fix_random_seed(int(seeds.integers(2**32)))

    def _doc(self, span: range) -> Doc:
        doc = self._corpus.lexicon.doc(*self._corpus.read([span]))
        doc.user_data[_SPAN_KEY] = (span.start, span.stop)
        return doc

    def _random(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=stream))


def _span_of(doc: Any) -> range:
    if not isinstance(doc, Doc) or _SPAN_KEY not in doc.user_data:
        raise ConfigError("pretraining.batcher must give lists of the Docs that it is given.")
    return range(*doc.user_data[_SPAN_KEY])

"""Mixing labelled and annotated texts into batches. Each is a function of the seed, the epoch and its number."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress, islice
from typing import NamedTuple

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example

from ....annotation import Kind
from ....annotation.store import AnnotatedCorpus, AnnotatedText
from ....config.load import Settings
from ....data.sampler import Partition, StepBatches
from ..labels import Labels

# Texts are shuffled within this many chunks, which is all that is in memory at a time.
_WINDOW_CHUNKS = 8
# More copies of the labels in an epoch only teach the student to memorise them.
_MAX_LABEL_COPIES = 8
# Batches shrink to give a small corpus this many steps in an epoch, down to a floor in words.
_MIN_STEPS = 25
_MIN_BATCH_WORDS = 100
# A classifier has one loss for a whole text, however long.
_MIN_CLASSIFIED_TEXTS = 8
# How many labelled sentences are joined into a text. Most stay alone, as they may well be met alone.
_JOINED_SIZES = (1, 1, 1, 2, 3, 4)
# With a smaller share of sentences that end in punctuation, the text is taken to have none.
_MIN_PUNCTUATED = 0.25
# Ids of random streams.
_ORDER = 0
_BATCH = 1


class _Item(NamedTuple):
    """Labelled examples that are joined into one text, or an annotated text."""

    length: int
    labelled: list[int] | None = None
    annotated: tuple[int, int] | None = None


@dataclass(frozen=True)
class ExampleBatch:
    # For each text, the indices of the labelled examples that are joined into it.
    labelled: list[list[int]]
    # For each text, the number of its chunk, and its index there.
    annotated: list[tuple[int, int]]
    words: int
    # For its augmentation, masks and dropout.
    seed: int


class ExampleSampler:
    def __init__(
        self, labels: Labels, annotated: AnnotatedCorpus | None, kinds: Sequence[Kind], settings: Settings
    ) -> None:
        self._labels = labels
        self._annotated = annotated
        self._seed = settings.seed
        self._accumulate = settings.run.accumulate
        student = settings.run.student
        annotated_words = annotated.words if annotated else 0
        wanted = annotated_words * student.label_share / (1 - student.label_share)
        self._copies = min(_MAX_LABEL_COPIES, max(1, round(wanted / max(1, labels.words))))
        self._has_classifier = any(kind.is_classifier for kind in kinds)
        self._is_joinable = _joinable(labels.train, kinds)
        repeated = sum(map(len, compress(labels.train, self._is_joinable))) if self._has_classifier else 0
        self.epoch_words = annotated_words + self._copies * (labels.words + repeated)
        self.batch_words = min(student.batch_words, max(_MIN_BATCH_WORDS, self.epoch_words // _MIN_STEPS))
        self._min_texts = _MIN_CLASSIFIED_TEXTS if self._has_classifier else 1
        self._may_be_followed = _may_be_followed(labels.train)
        self._lengths = [len(example) for example in labels.train]
        # A batch may have texts from two windows.
        self._read_chunk = lru_cache(2 * _WINDOW_CHUNKS)(annotated.training_texts) if annotated else None
        self.first = _batch(next(self._groups(0)), self._seed)

    def steps(self, epoch: int, start: int, partition: Partition) -> Iterator[StepBatches[ExampleBatch]]:
        def batches() -> Iterator[ExampleBatch]:
            for number, items in enumerate(self._groups(epoch)):
                partition.heartbeat()
                if number >= start:
                    yield _batch(items, int(self._random(_BATCH, epoch, number).integers(2**32)))

        remaining = batches()
        while step := list(islice(remaining, self._accumulate * partition.size)):
            yield StepBatches(step[partition.rank :: partition.size], len(step), sum(batch.words for batch in step))

    def examples(self, batch: ExampleBatch, nlp: Language) -> tuple[list[Example], list[Example]]:
        """The labelled ones and the annotated ones. An augmenter draws from the global generators."""
        labelled = [_joined([self._labels.train[index] for index in indices]) for indices in batch.labelled]
        if augmenter := self._labels.augmenter:
            labelled = [each for example in labelled for each in augmenter(nlp, example.copy()) if len(each)]
        annotated = self._annotated
        return labelled, [text.example(annotated.corpus) for text in self.annotated_texts(batch)] if annotated else []

    def annotated_texts(self, batch: ExampleBatch) -> list[AnnotatedText]:
        return [self._read_chunk(number)[index] for number, index in batch.annotated] if self._read_chunk else []

    def _groups(self, epoch: int) -> Iterator[list[_Item]]:
        group: list[_Item] = []
        words = 0
        for item in self._items(epoch):
            group.append(item)
            words += item.length
            if words >= self.batch_words and len(group) >= self._min_texts:
                yield group
                group = []
                words = 0
        if group:
            yield group

    def _items(self, epoch: int) -> Iterator[_Item]:
        """The labels are spread evenly over the windows of annotated chunks."""
        random = self._random(_ORDER, epoch)
        labelled = [
            _Item(sum(self._lengths[index] for index in indices), labelled=indices)
            for _ in range(self._copies)
            for indices in self._labelled_pass(random)
        ]
        lengths = self._annotated.lengths if self._annotated else []
        chunks = random.permutation(len(lengths))
        windows = np.array_split(chunks, max(1, math.ceil(len(chunks) / _WINDOW_CHUNKS)))
        for window, share in zip(windows, np.array_split(np.arange(len(labelled)), len(windows)), strict=True):
            items = [labelled[index] for index in share.tolist()]
            for number in window.tolist():
                items += [_Item(length, None, (number, index)) for index, length in enumerate(lengths[number].tolist())]
            yield from (items[index] for index in random.permutation(len(items)).tolist())

    def _labelled_pass(self, random: np.random.Generator) -> Iterator[list[int]]:
        pending: list[int] = []
        size = 1
        for index in random.permutation(len(self._labels.train)).tolist():
            # A joined text has no categories, so a classifier needs each sentence alone as well.
            if self._has_classifier or not self._is_joinable[index]:
                yield [index]
            if not self._is_joinable[index]:
                continue
            pending.append(index)
            if len(pending) == size or not self._may_be_followed[index]:
                yield pending
                pending = []
                size = _JOINED_SIZES[random.integers(len(_JOINED_SIZES))]
        if pending:
            yield pending

    def _random(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=stream))


def _batch(items: Sequence[_Item], seed: int) -> ExampleBatch:
    labelled = [item.labelled for item in items if item.labelled]
    annotated = [item.annotated for item in items if item.annotated]
    return ExampleBatch(labelled, annotated, sum(item.length for item in items), seed)


def _joinable(examples: Sequence[Example], kinds: Sequence[Kind]) -> list[bool]:
    """Lone sentences show no boundary to learn, so they are joined. Only those with the same kinds can be."""
    if not any(kind.splits_sentences for kind in kinds):
        return [False] * len(examples)
    signatures = [
        tuple(kind.is_in(doc) for kind in kinds) if _is_one_sentence(doc) else None
        for doc in (example.reference for example in examples)
    ]
    commonest = Counter(filter(None, signatures)).most_common(1)
    return [bool(commonest) and signature == commonest[0][0] for signature in signatures]


def _may_be_followed(examples: Sequence[Example]) -> list[bool]:
    """In running text, a sentence ends with punctuation. One that doesn't would teach the model to split anywhere."""
    has_stop = [example.reference[-1].is_punct for example in examples]
    return has_stop if sum(has_stop) >= _MIN_PUNCTUATED * len(has_stop) else [True] * len(has_stop)


def _is_one_sentence(doc: Doc) -> bool:
    """A partial parse that lacks its root has no sentence start at all."""
    is_start = doc.to_array("SENT_START") == 1
    return bool(doc.has_annotation("SENT_START") and is_start[0] and not is_start[1:].any())


def _joined(examples: list[Example]) -> Example:
    if len(examples) == 1:
        return examples[0]
    # Some scripts have no spaces.
    has_spaces = any(" " in each.text for each in examples)
    predicted = Doc.from_docs([each.predicted for each in examples], has_spaces, attrs=["NORM"])
    return Example(predicted, Doc.from_docs([each.reference for each in examples], has_spaces))

"""Cutting labelled Docs into examples, and an epoch's batches of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from spacy.tokens import Doc, Token

from ...annotation import Kind
from .heads.base import MISSING, Head
from .heads.sentences import LONGEST_SENTENCE, read_starts
from .subwords import Word, tokenize, words_of

# In words. Examples are joined into texts of up to this length.
_JOINED_WORDS = 100
# The chance that a text goes on with another example.
_JOIN_RATE = 2 / 3
# A classifier sees a random stretch of a longer text in each epoch, which bounds a step's memory.
_CLASSIFIER_WORDS = 512


@dataclass(frozen=True)
class Example:
    words: list[Word]
    # By the head's index: (n_words, n_columns). A head whose kind the Doc lacks has no entry.
    targets: dict[int, NDArray[Any]]
    # Whether the targets are of the text as a whole, so that it can't be joined to another.
    is_whole: bool

    def __len__(self) -> int:
        return len(self.words)

    def cut(self, start: int, stop: int) -> "Example":
        targets = {head: rows[start:stop] for head, rows in self.targets.items()}
        return Example(self.words[start:stop], targets, self.is_whole)


# Texts, each of examples that the transformer reads as one sequence.
Batch = list[list[Example]]


def make_examples(docs: Sequence[Doc], kinds: Sequence[Kind], heads: Sequence[Head], tokenizer: Any) -> list[Example]:
    """A Doc gives one example to its classifiers, and one or more to its other kinds."""
    examples = []
    texts = [words_of(doc) for doc in docs]
    for doc, tokens, words in zip(docs, texts, tokenize(tokenizer, texts), strict=True):
        for is_whole in (False, True) if words else ():
            targets = {
                index: head.targets(doc, tokens)
                for index, (kind, head) in enumerate(zip(kinds, heads, strict=True))
                if kind.is_classifier == is_whole and kind.is_in(doc)
            }
            if targets:
                example = Example(words, targets, is_whole)
                cuts = [0, len(words)] if is_whole else _cuts(doc, tokens)
                examples += [example.cut(start, stop) for start, stop in pairwise(cuts)]
    return examples


def _cuts(doc: Doc, words: Sequence[Token]) -> list[int]:
    """Cut at each sentence start, and wherever else the length needs it. Avoid cutting an entity or a span."""
    is_inside = np.array([token.ent_iob_ == "I" for token in doc])
    for group in doc.spans.values():
        for span in group:
            is_inside[span.start + 1 : span.end] = True
    is_free = ~is_inside[[word.i for word in words]]
    cuts = [0]
    for stop in [*(1 + np.flatnonzero((is_free & (read_starts(doc, words) == 1))[1:])).tolist(), len(words)]:
        while stop - cuts[-1] > LONGEST_SENTENCE:
            places = range(cuts[-1] + LONGEST_SENTENCE, cuts[-1] + LONGEST_SENTENCE // 2, -1)
            cuts.append(max(places, key=lambda place: (bool(is_free[place]), words[place - 1].is_punct)))
        cuts.append(stop)
    return cuts


def epoch_batches(examples: Sequence[Example], batch_words: int, epoch: int) -> list[Batch]:
    """The epoch's batches, each of texts of similar lengths, in a random order that depends only on `epoch`."""
    rng = np.random.default_rng([0, epoch])
    shuffled = [examples[index] for index in rng.permutation(len(examples))]
    joined = list(_join([example for example in shuffled if not example.is_whole], rng))
    whole = [[_crop(example, rng)] for example in shuffled if example.is_whole]
    batches = [*_bucket(joined, batch_words), *_bucket(whole, batch_words)]
    return [batches[index] for index in rng.permutation(len(batches))]


def _join(examples: Sequence[Example], rng: np.random.Generator) -> Iterator[list[Example]]:
    """Raw text comes in paragraphs. Joined sentences teach the boundaries, and to ignore the neighbours."""
    text: list[Example] = []
    for example in examples:
        if text and (rng.random() > _JOIN_RATE or _length(text) + len(example) > _JOINED_WORDS):
            yield text
            text = []
        text.append(example)
    if text:
        yield text


def _crop(example: Example, rng: np.random.Generator) -> Example:
    if len(example) <= _CLASSIFIER_WORDS:
        return example
    start = int(rng.integers(len(example) - _CLASSIFIER_WORDS + 1))
    return example.cut(start, start + _CLASSIFIER_WORDS)


def _bucket(texts: Sequence[list[Example]], batch_words: int) -> Iterator[Batch]:
    batch: Batch = []
    size = 0
    for text in sorted(texts, key=lambda text: sum(len(word) for example in text for word in example.words)):
        if batch and size + _length(text) / 2 > batch_words:
            yield batch
            batch, size = [], 0
        batch.append(text)
        size += _length(text)
    if batch:
        yield batch


def _length(text: Sequence[Example]) -> int:
    return sum(map(len, text))


def batch_targets(batch: Batch, head: int) -> NDArray[Any] | None:
    """The head's targets for all words of the batch, or None if no example has any."""
    examples = [example for text in batch for example in text]
    some = next((example.targets[head] for example in examples if head in example.targets), None)
    if some is None:
        return None
    return np.concatenate(
        [each.targets.get(head, np.full((len(each), some.shape[1]), MISSING, some.dtype)) for each in examples]
    )

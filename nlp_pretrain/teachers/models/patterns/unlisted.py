"""Finding the words that may be in names which a list lacks, by learning from positive and unlabelled examples.

A logistic regression tells the listed words from the others, by their spelling and their neighbours. Each word is
scored by a model that did not train on it. The listed words' own scores then show how high an unlisted name's will be
(the spies of Liu et al., 2002). So a word's rank is the share of the listed words that score lower.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from spacy.attrs import LOWER, ORTH, SHAPE
from spacy.tokens import Doc, Span

from ....annotation.doc_batch import DocBatch

Array = NDArray[Any]
_FOLDS = 4
_STEPS = 30
_RATE = 0.4
_PENALTY = 6.0
# A word counts as listed if this share of its uses are in matches. A hyphen or the like, with fewer, joins words.
_LISTED_SHARE, _JOINING_SHARE = 0.15, 0.02
# The ranks from which a word may be in a name, is so beside one, and is so alone.
_POSSIBLE, _BESIDE, _LIKELY = 0.04, 0.3, 0.6
# With fewer listed words, nothing can be learned of their kind.
_MIN_LISTED = 8


class Word(NamedTuple):
    # Its ranks as any word of a name, and as the last one.
    inside: float
    last: float
    # The index of its label, or -1 if that is not known.
    label: int
    is_listed: bool


@dataclass(frozen=True)
class WordScores:
    # By a word's key, for all but the unlikely ones. Those that only join others have no rank.
    by_word: dict[int, Word]

    @classmethod
    def fit(cls, matched: Sequence[tuple[Doc, Sequence[Span]]], labels: Sequence[str]) -> "WordScores":
        batch = DocBatch([doc for doc, _ in matched])
        orths, lowers, shapes = batch.read(ORTH, LOWER, SHAPE)
        keys, words, counts = np.unique(orths, return_inverse=True, return_counts=True)
        by_label, last = np.zeros((len(labels), len(keys))), np.zeros(len(keys))
        for (_, spans), text in zip(matched, batch.texts, strict=True):
            for span in spans:
                np.add.at(by_label[labels.index(span.label_)], words[text][span.start : span.end], 1)
                last[words[text][span.end - 1]] += 1
        lexemes = [batch.vocab[key] for key in keys.tolist()]
        is_word = np.array([not (each.is_punct or each.is_space or each.is_stop) for each in lexemes])
        shares = by_label.sum(axis=0) / counts
        is_listed = (shares >= _LISTED_SHARE) & is_word
        is_last = (last >= _LISTED_SHARE * counts) & is_word
        inside, ends = is_listed.astype(float), is_last.astype(float)
        if is_last.sum() >= _MIN_LISTED:
            features = _features(lexemes, words, [lowers, shapes], batch.bounds)
            inside, ends = (_ranks(features, known, is_word * np.log1p(counts)) for known in (is_listed, is_last))
        label = np.where(is_listed | (len(labels) == 1), by_label.argmax(axis=0), -1)
        found = np.flatnonzero((inside >= _POSSIBLE) | (~is_word & (shares >= _JOINING_SHARE)))
        columns = (each[found].tolist() for each in (keys, inside.round(3), ends.round(3), label, is_listed))
        return cls({key: Word(*word) for key, *word in zip(*columns, strict=True)})

    def revise(self, doc: Doc, matches: list[Span], labels: Sequence[str]) -> tuple[list[Span], list[Span]]:
        """The entities, and the stretches that are left unannotated."""
        found = [self.by_word.get(word) for word in doc.to_array(ORTH).tolist()]
        for span in matches:
            found[span.start : span.end] = [Word(1, 1, labels.index(span.label_), True)] * len(span)
        entities, unknown = [], []
        for _, group in groupby(enumerate(found), lambda pair: pair[1] is None):
            if not (run := [(index, word) for index, word in group if word and word.inside]):
                continue
            start, end, words = run[0][0], run[-1][0] + 1, [word for _, word in run]
            own = [span for span in matches if start <= span.start < end]
            if sum(map(len, own)) == len(words):
                entities += own
            # A word that the list has only in longer names, such as "syndrome", is no name alone.
            elif len(words) == 1 and words[0].is_listed:
                continue
            elif _is_name(words):
                entities.append(Span(doc, start, end, labels[words[-1].label]))
            elif any(word.last >= _POSSIBLE for word in words):
                unknown.append(doc[start:end])
        return entities, unknown


def _is_name(words: list[Word]) -> bool:
    last = words[-1]
    least = _BESIDE if last.is_listed else _LIKELY
    is_alike = all(word.inside >= least and word.label in (-1, last.label) for word in words)
    return is_alike and last.label >= 0 and last.last >= _LIKELY


def _features(lexemes: Sequence[Any], words: Array, attrs: Sequence[Array], bounds: Array) -> tuple[Array, ...]:
    """A sparse matrix of words by features, as rows, columns and values. `attrs` are those of the neighbours."""
    numbers: dict[tuple[int, object], int] = {}
    texts = {lexeme.text for lexeme in lexemes}
    spelt = [
        [
            numbers.setdefault(each, len(numbers))
            for each in enumerate(
                [
                    lexeme.shape_,
                    (lexeme.is_lower, lexeme.is_alpha, text in texts),
                    *(text[:size] for size in (4, 6)),
                    *(text[-size:] for size in (2, 3, 4, 5)),
                ]
            )
        ]
        for lexeme in lexemes
        for text in [lexeme.lower_]
    ]
    parts = [(np.repeat(np.arange(len(lexemes)), len(spelt[0])), np.ravel(spelt), np.full(np.size(spelt), 0.5))]
    n_columns = len(numbers)
    text_numbers = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    for attr, shift in product(attrs, (1, -1, 2, -2)):
        values = np.unique(attr, return_inverse=True)[1]
        n_values = int(values.max()) + 2
        neighbours = np.roll(values, shift)
        neighbours[np.roll(text_numbers, shift) != text_numbers] = n_values - 1
        pairs, counts = np.unique(words * n_values + neighbours, return_counts=True)
        rows = pairs // n_values
        shares = counts / (np.bincount(rows, counts)[rows] + 1)
        kept = shares > 0.01
        parts.append((rows[kept], n_columns + pairs[kept] % n_values, np.sqrt(shares[kept]) / abs(shift)))
        n_columns += n_values
    rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
    return rows, np.unique(columns, return_inverse=True)[1], values


def _ranks(features: tuple[Array, ...], is_positive: Array, weights: Array) -> Array:
    """1 for the positive words, and 0 for those with no weight. The loss is minimised by AdaGrad."""
    rows, columns, values = features
    weights = weights * np.where(is_positive, weights[~is_positive].sum() / weights[is_positive].sum(), 1) ** 0.5
    folds = np.random.default_rng(0).integers(_FOLDS, size=len(weights))
    scores = np.zeros(len(weights))
    prior = np.log(weights[is_positive].sum() / max(weights[~is_positive].sum(), 1e-9))
    for fold in range(_FOLDS):
        coefficients, squares = np.zeros((2, columns.max() + 1))
        for _ in range(_STEPS):
            logits = prior + np.bincount(rows, values * coefficients[columns], len(weights))
            errors = (folds != fold) * weights * (1 / (1 + np.exp(-logits)) - is_positive)
            gradient = np.bincount(columns, values * errors[rows]) + _PENALTY * coefficients
            squares += gradient**2
            coefficients -= _RATE * gradient / np.sqrt(squares + 1e-9)
        scores[folds == fold] = logits[folds == fold]
    ranks = np.searchsorted(np.sort(scores[is_positive]), scores) / is_positive.sum()
    return np.where(is_positive, 1.0, ranks * (weights > 0))

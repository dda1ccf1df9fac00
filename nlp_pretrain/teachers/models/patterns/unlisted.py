"""Finding the words that may be in names which a list lacks, by learning from positive and unlabelled examples.

A logistic regression tells the matched words from the others, by their spelling and their neighbours. Each word is
scored by a model that did not train on it. The matched words' own scores then show how high an unlisted name's will be
(the spies of Liu et al., 2002).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray
from spacy.attrs import LOWER, ORTH
from spacy.tokens import Doc, Span

from ....annotation.doc_batch import DocBatch

Array = NDArray[Any]
_FOLDS = 4
_STEPS = 40
_RATE = 0.5
_PENALTY = 1.0
# A word is taken for a part of names if this share of its uses are in matches.
_LISTED_SHARE = 0.15
# The shares of the spies that score above a likely word, and above a possible one.
_LIKELY, _POSSIBLE = 0.2, 0.6
# With fewer matched words, nothing can be learned of their kind.
_MIN_SPIES = 8
_UNLIKELY, _MAYBE, _SURE = range(3)


@dataclass(frozen=True)
class WordScores:
    # By a word's key, for all but the unlikely ones: how sure it is, its label's index, and whether it can end a name.
    by_word: dict[int, Any]

    @classmethod
    def fit(cls, matched: Sequence[tuple[Doc, Sequence[Span]]], labels: Sequence[str]) -> "WordScores":
        batch = DocBatch([doc for doc, _ in matched])
        orths, lowers = batch.read(ORTH, LOWER)
        keys, words, counts = np.unique(orths, return_inverse=True, return_counts=True)
        inside = np.zeros((len(labels), len(keys)))
        for (_, spans), text in zip(matched, batch.texts, strict=True):
            for span in spans:
                np.add.at(inside[labels.index(span.label_)], words[text][span.start : span.end], 1)
        lexemes = [batch.vocab[key] for key in keys.tolist()]
        is_word = np.array([not (each.is_punct or each.is_space or each.is_stop) for each in lexemes])
        features = _features(lexemes, words, np.unique(lowers, return_inverse=True)[1], batch.bounds)
        levels = np.zeros((len(labels), len(keys)))
        for level, own in zip(levels, inside, strict=True):
            is_listed = (own >= _LISTED_SHARE * counts) & is_word
            level[is_listed] = _MAYBE
            if is_listed.sum() >= _MIN_SPIES:
                scores = _cross_validated(features, is_listed, is_word * np.log1p(counts))
                likely, possible = np.quantile(scores[is_listed], [1 - _LIKELY, 1 - _POSSIBLE])
                level[(scores >= possible) & is_word] = _MAYBE
                level[(scores >= likely) & is_word] = _SURE
        found = np.flatnonzero(levels.any(axis=0))
        columns = keys[found], levels.max(axis=0)[found].astype(int), levels.argmax(axis=0)[found]
        return cls(
            {key: [level, label] for key, level, label in zip(*(each.tolist() for each in columns), strict=True)}
        )

    def revise(self, doc: Doc, matches: list[Span], labels: Sequence[str]) -> tuple[list[Span], list[Span]]:
        """The entities, and the stretches that are left unannotated."""
        found = [self.by_word.get(word, (_UNLIKELY, 0)) for word in doc.to_array(ORTH).tolist()]
        matched = {index: span for span in matches for index in range(span.start, span.end)}
        entities, unknown = [], []
        for is_candidate, group in groupby(range(len(doc)), lambda i: i in matched or found[i][0] > _UNLIKELY):
            if not is_candidate:
                continue
            run = list(group)
            own = list(dict.fromkeys(matched[index] for index in run if index in matched))
            others = [index for index in run if index not in matched]
            if not others:
                entities += own
            elif len(own) < 2 and all(found[index][0] == _SURE for index in others):
                entities.append(Span(doc, run[0], run[-1] + 1, own[0].label_ if own else labels[found[run[-1]][1]]))
            else:
                unknown.append(doc[run[0] : run[-1] + 1])
        return entities, unknown


def _features(lexemes: Sequence[Any], words: Array, lowers: Array, bounds: Array) -> tuple[Array, Array, Array]:
    """A sparse matrix of words by features, as rows, columns and values."""
    numbers: dict[tuple[int, str], int] = {}
    spelt = [
        [
            numbers.setdefault(each, len(numbers))
            for each in enumerate([lexeme.shape_, text[:4], *(text[-size:] for size in (2, 3, 4, 5))])
        ]
        for lexeme in lexemes
        for text in [lexeme.lower_]
    ]
    parts = [(np.repeat(np.arange(len(lexemes)), len(spelt[0])), np.ravel(spelt), np.full(np.size(spelt), 0.4))]
    n_lowers = int(lowers.max()) + 2
    for side, (shift, edges) in enumerate([(1, bounds[:-1]), (-1, bounds[1:] - 1)]):
        neighbours = np.roll(lowers, shift)
        neighbours[edges.clip(0, len(words) - 1)] = n_lowers - 1
        pairs, counts = np.unique(words * n_lowers + neighbours, return_counts=True)
        rows = pairs // n_lowers
        shares = counts / (np.bincount(rows, counts)[rows] + 1)
        parts.append((rows, len(numbers) + side * n_lowers + pairs % n_lowers, np.sqrt(shares)))
    rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
    return rows, np.unique(columns, return_inverse=True)[1], values


def _cross_validated(features: tuple[Array, Array, Array], is_positive: Array, weights: Array) -> Array:
    """Each word's logit. The classes weigh the same, and the loss is minimised by AdaGrad."""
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
    return scores

"""For a classifier: the texts that are most worth labelling, and the labels that are most likely wrong."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from spacy.tokens import Doc

from ..scoring.calibration import Calibration, fit_platt, logit
from ..scoring.categories import Classifier
from ..teachers.lexical.features import Rows, mean_vectors, normalised, tfidf
from ..teachers.lexical.ridge import Ridge, similarities

Array = NDArray[Any]
# For each text that is chosen, so many of the least sure ones are clustered.
_CANDIDATES = 4
_KMEANS_STEPS = 10
# Texts are clustered, and judged by each other, in blocks of at most this many. The time is cubic in it.
_BLOCK = 4000
_OUTPUT_WEIGHTS = (1, 2, 3, 5, 7, 10, 15)
_CLOSENESS_WEIGHTS = (0, 1, 2, 3, 4.5, 6, 9)


class Doubt(NamedTuple):
    """About one labelled text, by its number."""

    text: int
    # The probability that its label is wrong, by a model that did not train on it.
    suspicion: float
    # The likely answer, as keys of a record.
    answer: dict[str, Any]


def worth_labelling(docs: Sequence[Doc], classifiers: Sequence[Classifier], count: int) -> list[int]:
    """Of Docs with the pipeline's scores: one from each cluster of the least sure ones, the least sure first."""
    names = [sorted(each.labels) for each in classifiers]
    scores = [np.array([[doc.cats[name] for name in own] for doc in docs]) for own in names]
    margins = np.min([_margins(*each) for each in zip(scores, classifiers, strict=True)], axis=0)
    candidates = np.argsort(margins, kind="stable")[: _CANDIDATES * count]
    chosen: list[int] = []
    n_blocks = -(-len(candidates) // _BLOCK)
    for number in range(n_blocks):
        block = candidates[number::n_blocks]
        own = [docs[index] for index in block]
        parts = [normalised(np.sqrt(np.hstack(scores)[block])), tfidf(own), mean_vectors(own)]
        cosines = np.mean([each @ each.T for each in parts if each is not None], axis=0)
        chosen += block[_central(cosines, min(len(block), len(range(number, count, n_blocks))))].tolist()
    return sorted(chosen, key=margins.__getitem__)


def doubts(docs: Sequence[Doc], classifier: Classifier, encoded: Rows | None) -> Iterator[Doubt]:
    """Of the labelled Docs whose likely answer is another. `encoded` has a teacher's vector for each."""
    names = sorted(classifier.labels)
    unknown = 0.0 if classifier.is_exclusive else np.nan
    targets = np.array([[doc.cats.get(name, unknown) for name in names] for doc in docs], np.float32)
    is_usable = targets.any(axis=1) if classifier.is_exclusive else np.isfinite(targets).any(axis=1)
    usable = np.random.default_rng(0).permutation(np.flatnonzero(is_usable))
    for block in np.array_split(usable, -(-len(usable) // _BLOCK)) if len(usable) > 1 else ():
        own = [docs[index] for index in block]
        # An encoder's vectors say more than the words do.
        dense = [mean_vectors(own)] if encoded is None else [encoded[block]] * 2
        features = [each for each in (tfidf(own), *dense) if each is not None]
        scores = (_softmax if classifier.is_exclusive else _sigmoids)(features, targets[block])
        suspicions, is_other = _judge(scores, targets[block], classifier.is_exclusive)
        for row in np.flatnonzero(is_other).tolist():
            yield Doubt(int(block[row]), float(suspicions[row]), _answer(scores[row], names, classifier.is_exclusive))


def _margins(scores: Array, classifier: Classifier) -> Array:
    """How far each text is from getting another answer."""
    if not classifier.is_exclusive:
        return np.asarray(np.tanh(np.abs(logit(scores) - logit(classifier.threshold)).min(axis=1) / 2))
    second, first = np.sort(scores, axis=1)[:, -2:].T
    return np.asarray(first - second)


def _central(cosines: Array, count: int) -> Array:
    """Kernel k-means, from the farthest-first traversal. It gives the most central member of each cluster."""
    seeds, nearest = [0], cosines[0].copy()
    for _ in range(count - 1):
        nearest[seeds] = np.inf
        seeds.append(int(nearest.argmin()))
        nearest = np.maximum(nearest, cosines[seeds[-1]])
    closeness = cosines[:, seeds]
    for _ in range(_KMEANS_STEPS):
        clusters = closeness.argmax(axis=1)
        # So that none is empty.
        clusters[seeds] = np.arange(count)
        members = np.eye(count, dtype=cosines.dtype)[clusters]
        closeness = cosines @ members
        closeness /= np.sqrt(np.maximum((members * closeness).sum(axis=0), 1e-9))
        seeds = np.where(members > 0, closeness, -np.inf).argmax(axis=0).tolist()
    return np.array(seeds)


def _left_out(features: Sequence[Rows], targets: Array) -> Array:
    return Ridge(np.mean([similarities(rows, rows) for rows in features], axis=0), targets).left_out


def _sigmoids(features: Sequence[Rows], targets: Array) -> Array:
    is_known = np.isfinite(targets)
    means = np.nansum(targets, axis=0) / np.maximum(1, is_known.sum(axis=0))
    outputs = _left_out(features, np.where(is_known, targets, means))
    slope, shift = fit_platt(outputs[is_known], targets[is_known], Calibration(8, -4), (4, 2))
    return np.asarray(1 / (1 + np.exp(-slope * outputs - shift)))


def _softmax(features: Sequence[Rows], targets: Array) -> Array:
    """The regression tells close classes apart. Of the far ones it says nothing, so their closeness is added."""
    outputs = _left_out(features, targets)
    cosines = np.mean([rows @ rows.T for rows in features], axis=0).clip(0)
    np.fill_diagonal(cosines, 0)
    others = targets.sum(axis=0) - targets
    closeness = np.log(cosines**3 @ targets / others.clip(1) + 1e-6) / 3
    # Nothing is known against the label of a text that is alone in its class.
    closeness = np.where((others < 1) & (targets > 0), closeness.max(axis=1, keepdims=True), closeness)

    def softmax(weights: tuple[float, float]) -> Array:
        logits = weights[0] * outputs + weights[1] * closeness
        exponents = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(exponents / exponents.sum(axis=1, keepdims=True))

    # The floor is for the wrong labels, which would otherwise flatten every score.
    floor = 0.05 / targets.shape[1]
    tried = map(softmax, product(_OUTPUT_WEIGHTS, _CLOSENESS_WEIGHTS))
    return max(tried, key=lambda each: np.log((each * targets).sum(axis=1) + floor).sum())


def _judge(scores: Array, targets: Array, is_exclusive: bool) -> tuple[Array, Array]:
    """Each text's suspicion, and whether its likely answer is another."""
    if is_exclusive:
        own = (scores * targets).sum(axis=1, dtype=np.float64)
        return 1 - own, scores.max(axis=1) > own + 1e-6
    gaps = np.nanmax(np.abs(scores - targets), axis=1)
    return gaps, gaps > 0.5


def _answer(scores: Array, names: Sequence[str], is_exclusive: bool) -> dict[str, Any]:
    if is_exclusive:
        return {"label": names[int(scores.argmax())]}
    return {"label": [name for name, score in zip(names, scores, strict=True) if score > 0.5]}

"""Fitting a classifier's head to a few labelled vectors and many others. Every choice is cross-validated."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...scoring.thresholds import best_threshold
from .linear import Linear, calibration, cross_validated, fit_linear, folds, losses, priors, probabilities

_STRENGTHS = (1.0, 4.0, 16.0)
# Choices are made on at most so many texts.
_MAX_VALIDATED = 2000
# A text's probabilities become this share of the mean of its nearest neighbours', and the rest of its own first ones.
_NEIGHBOURS = 10
_SPREAD = 0.8
_SPREADING_STEPS = 10
# The powers that sharpen them, in each round of spreading and fitting again.
_ROUNDS = (3.0, 1.5)
_LABEL_WEIGHT = 3.0
_POOL_STRENGTH = 10.0
_BLOCK = 1024
# For a head from the labels' names. A name counts as so many examples, and cosines are scaled to logits.
_NAME_CENTRING = 0.5
_NAME_WEIGHT = 2.0
_NAME_SCALE = 18.0
_CENTROID_ROUNDS = 2
_MIN_SPREAD_TEXTS = 200
_ASSUMED_ACCURACY = 0.75
# A text has a label where its cosine with it is over this.
_MULTILABEL_COSINE = 0.2
_MULTILABEL_SCALE = 20.0


@dataclass(frozen=True)
class Validated:
    """What cross-validation says of one strength of regularisation."""

    strength: float
    # Calibrated, for the first texts.
    logits: Tensor
    scale: Tensor
    shift: Tensor
    # Each text's cross-entropy.
    losses: Tensor


@dataclass(frozen=True)
class Head:
    linear: Linear
    # Cross-validated: the accuracy or the macro F, and the threshold that gives that F.
    score: float
    threshold: float
    is_spread: bool


def validate(
    features: Tensor, targets: Tensor, is_exclusive: bool, strengths: tuple[float, ...] = _STRENGTHS
) -> Validated:
    """For the best strength. The texts must be in a random order."""
    features, targets = features[:_MAX_VALIDATED], targets[:_MAX_VALIDATED]

    def of(strength: float) -> Validated:
        logits = cross_validated(features, targets, strength, is_exclusive)
        scale, shift = calibration(logits, targets, is_exclusive)
        logits = scale * logits + shift
        return Validated(strength, logits, scale, shift, losses(logits, targets, is_exclusive).sum(dim=1))

    return min(map(of, strengths), key=lambda each: float(each.losses.mean()))


def fit_heads(features: Tensor, targets: Tensor, pool: Tensor, is_exclusive: bool, sizes: list[int]) -> list[Head]:
    """A head on the first so many labelled texts, for each of `sizes`. The choices are those of the first.

    `features` and `pool`, which has the raw texts, are rows of length 1.
    """
    first = sizes[0]
    found = validate(features[:first], targets[:first], is_exclusive)
    validated = targets[: len(found.logits)]
    threshold, score = 0.5, float((found.logits.argmax(dim=1) == validated.argmax(dim=1)).float().mean())
    if not is_exclusive:
        threshold, score = best_threshold(found.logits.sigmoid().numpy(), validated.numpy())

    def calibrated(chosen: Tensor) -> Linear:
        model = fit_linear(features[chosen], targets[chosen], found.strength, is_exclusive)
        return Linear(found.scale * model.weight, found.scale * model.bias + found.shift)

    masks = [torch.arange(len(features)) < size for size in sizes]
    # With several categories at once, neighbours blur the rare ones away.
    if is_exclusive and len(pool) > max(_NEIGHBOURS, len(features)) and first <= _MAX_VALIDATED:
        graph = _Graph(torch.cat([features, pool]), targets)
        n_right = 0
        for trained, predicted in folds(validated):
            chosen = torch.cat([trained, torch.zeros(len(features) - first, dtype=torch.bool)])
            spread = graph.spread(calibrated(chosen), chosen, _ROUNDS[0])[:first]
            n_right += int((spread.argmax(dim=1) == validated.argmax(dim=1))[predicted].sum())
        if (accuracy := n_right / first) > score:
            return [Head(graph.refit(calibrated(mask), mask, accuracy), accuracy, threshold, True) for mask in masks]
    return [Head(calibrated(mask), score, threshold, False) for mask in masks]


def head_from_names(names: Tensor, features: Tensor, targets: Tensor, pool: Tensor, is_exclusive: bool) -> Linear:
    """From a vector for each class's name, any labelled texts, and the raw ones. All are rows of length 1.

    A class is known by its name and its examples together. With no labels to validate by, the choices are fixed.
    """
    texts = torch.cat([features, pool])
    # What all the names share says nothing of one of them.
    centred = normalize(names - _NAME_CENTRING * names.mean(dim=0)) if len(names) > 1 else names
    weight = normalize(_NAME_WEIGHT * centred + targets.nan_to_num().T @ features).T
    if not is_exclusive:
        return Linear(_MULTILABEL_SCALE * weight, torch.full([len(names)], -_MULTILABEL_SCALE * _MULTILABEL_COSINE))
    model = Linear(_NAME_SCALE * weight, torch.zeros(len(names)))
    if len(pool) < max(_MIN_SPREAD_TEXTS, _NEIGHBOURS * len(names)):
        return model
    # A name's vector is far from any text's. The texts that are nearest to it are a better mark.
    for _ in range(_CENTROID_ROUNDS):
        weight = normalize(weight.T + normalize(probabilities(model.logits(texts), True).T @ texts)).T
        model = Linear(_NAME_SCALE * weight, model.bias)
    return _Graph(texts, targets).refit(model, torch.ones(len(features), dtype=torch.bool), _ASSUMED_ACCURACY)


class _Graph:
    """The labelled texts and then the raw ones, each joined to its nearest neighbours."""

    def __init__(self, features: Tensor, targets: Tensor) -> None:
        self._features = features
        self._targets = targets
        # The nearest is the text itself.
        nearest = [(block @ features.T).topk(_NEIGHBOURS + 1).indices[:, 1:] for block in features.split(_BLOCK)]
        self._neighbours = torch.cat(nearest)

    def spread(self, model: Linear, labelled: Tensor, power: float) -> Tensor:
        """Each text's probabilities. Those of the `labelled` ones are their targets."""
        rows, targets = labelled.nonzero()[:, 0], self._targets[labelled]
        first = probabilities(model.logits(self._features), True).index_copy(0, rows, targets)
        found = first
        for _ in range(_SPREADING_STEPS):
            means = torch.nn.functional.embedding_bag(self._neighbours, found, mode="mean")
            found = ((1 - _SPREAD) * first + _SPREAD * means).index_copy(0, rows, targets)
        found = _normalised(found**power)
        # Halfway back to the labels' own shares, so that no class swallows its neighbours.
        found = _normalised(found * (priors(targets) / found.mean(dim=0).clamp(min=1e-9)).sqrt())
        return found.index_copy(0, rows, targets)

    def refit(self, model: Linear, labelled: Tensor, accuracy: float) -> Linear:
        """On all the texts, and scaled so that its mean confidence is the cross-validated `accuracy`."""
        weights = torch.ones(len(self._features))
        weights[: len(labelled)][labelled] = _LABEL_WEIGHT
        for power in _ROUNDS:
            model = fit_linear(self._features, self.spread(model, labelled, power), _POOL_STRENGTH, True, weights)
        logits = model.logits(self._features[len(labelled) :])
        scales = torch.logspace(-0.5, 0.5, 21)
        confidences = torch.stack([(scale * logits).softmax(dim=1).amax(dim=1).mean() for scale in scales])
        scale = scales[(confidences - accuracy).abs().argmin()]
        return Linear(scale * model.weight, scale * model.bias)


def _normalised(rows: Tensor) -> Tensor:
    return rows / rows.sum(dim=1, keepdim=True).clamp(min=1e-30)

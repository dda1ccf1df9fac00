"""Logistic regression, its cross-validation and its calibration."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_FOLDS = 5
_ITERATIONS = 40


class Linear(NamedTuple):
    # (width, n_classes) and (n_classes,)
    weight: Tensor
    bias: Tensor

    def logits(self, features: Tensor) -> Tensor:
        return features @ self.weight + self.bias


def probabilities(logits: Tensor, is_exclusive: bool) -> Tensor:
    return logits.softmax(dim=1) if is_exclusive else logits.sigmoid()


def priors(targets: Tensor) -> Tensor:
    """Each class's share of the texts that are annotated for it, smoothed so that it is neither 0 nor 1."""
    return (targets.nansum(dim=0) + 0.5) / (targets.isfinite().sum(dim=0) + 1)


def losses(logits: Tensor, targets: Tensor, is_exclusive: bool) -> Tensor:
    """The cross-entropy's terms, (n_texts, n_classes). A target that is NaN is unknown, and has none."""
    known = targets.nan_to_num()
    if is_exclusive:
        return -known * logits.log_softmax(dim=1)
    return functional.binary_cross_entropy_with_logits(logits, known, targets.isfinite().float(), reduction="none")


def fit_linear(
    features: Tensor, targets: Tensor, strength: float, is_exclusive: bool, weights: Tensor | None = None
) -> Linear:
    """Minimise sum(weights * loss) + |W|^2 / (2 * strength), where `strength` is scikit-learn's C.

    With several categories at once, each one's positive and negative texts weigh the same, so that a rare one is
    learned too. `calibrate` undoes the bias of that.
    """
    scale = (torch.ones(len(features)) if weights is None else weights)[:, None]
    if not is_exclusive:
        known, shares = targets.nan_to_num(), priors(targets)
        scale = scale * (known / shares + (1 - known) / (1 - shares)) / 2
    model = Linear(torch.zeros(features.shape[1], targets.shape[1]), torch.zeros(targets.shape[1]))

    def objective() -> Tensor:
        loss = (scale * losses(model.logits(features), targets, is_exclusive)).sum()
        return (loss + model.weight.square().sum() / (2 * strength)) / len(features)

    _minimise(objective, list(model))
    return model


def folds(targets: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The texts to train on and to predict. Those of each text's rarest class are dealt in turn."""
    known = targets.nan_to_num()
    rarest = (known / priors(targets)).argmax(dim=1).numpy()
    order = np.lexsort((np.random.default_rng(0).permutation(len(targets)), rarest))
    fold_of = torch.empty(len(targets), dtype=torch.long)
    fold_of[order] = torch.arange(len(targets)) % _FOLDS
    return ((fold_of != fold, fold_of == fold) for fold in range(min(_FOLDS, len(targets))))


def cross_validated(features: Tensor, targets: Tensor, strength: float, is_exclusive: bool) -> Tensor:
    """Each text's logits, from a model that was not trained on it."""
    logits = torch.zeros_like(targets)
    for trained, predicted in folds(targets):
        if trained.any():
            logits[predicted] = fit_linear(features[trained], targets[trained], strength, is_exclusive).logits(
                features[predicted]
            )
    return logits


def calibration(logits: Tensor, targets: Tensor, is_exclusive: bool) -> tuple[Tensor, Tensor]:
    """From cross-validated logits z: a scale a, and a shift s for each class, such that a * z + s are calibrated.

    That is a temperature, or else Platt's scaling, with one slope for all classes and s = b * logit(prior) + c.
    """
    values = torch.zeros(3)
    log_odds = priors(targets).logit()

    def scale_and_shift() -> tuple[Tensor, Tensor]:
        return values[0].exp(), 0 * log_odds if is_exclusive else (1 + values[1]) * log_odds + values[2]

    def objective() -> Tensor:
        scale, shift = scale_and_shift()
        # The penalty keeps the scale finite where the texts are all right.
        return (losses(scale * logits + shift, targets, is_exclusive).sum() + values.square().sum() / 2) / len(logits)

    _minimise(objective, [values])
    return scale_and_shift()


def _minimise(objective: Callable[[], Tensor], parameters: list[Tensor]) -> None:
    optimizer = torch.optim.LBFGS(
        [each.requires_grad_() for each in parameters],
        max_iter=_ITERATIONS,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def step() -> Tensor:
        optimizer.zero_grad()
        (loss := objective()).backward()
        return loss.detach()

    with torch.enable_grad():
        optimizer.step(step)  # type: ignore[no-untyped-call]
    for each in parameters:
        each.requires_grad_(False)

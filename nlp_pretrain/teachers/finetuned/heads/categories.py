"""A text's categories."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from spacy.tokens import Doc, Token
from torch import Tensor
from torch.nn import functional

from ....annotation import Kind
from ....errors import InputError
from ..prediction import Prediction
from .base import MISSING, Head, output_layer

# A fine-tuned model is sure of nearly everything. Softer probabilities tell the student which texts are clear cases.
_TEMPERATURE = 2.0


class CategoryHead(Head):
    """A softmax, or a sigmoid for each category, on the mean of a text's states."""

    @classmethod
    def inventory(cls, kind: Kind, docs: Sequence[Doc]) -> Any:
        return list(kind.categories) or sorted({name for doc in docs for name in doc.cats})

    def __init__(self, kind: Kind, inventory: Any, width: int) -> None:
        super().__init__(kind, inventory, width)
        self._categories: list[str] = inventory
        self._is_exclusive = kind.factory == "textcat"
        if self._is_exclusive and len(self._categories) < 2:
            raise InputError(
                f"A textcat needs two categories or more, and the labels have only {self._categories[0]}. "
                "For one that a text may have or lack, use textcat_multilabel."
            )
        self.output = output_layer(width, len(self._categories))

    def _logits(self, states: Tensor, lengths: Sequence[int]) -> Tensor:
        means = [text.sum(dim=0) / max(1, len(text)) for text in states.split(list(lengths))]
        logits: Tensor = self.output(torch.stack(means))
        return logits

    def targets(self, doc: Doc, words: Sequence[Token]) -> NDArray[np.float32]:
        """Each word's row is the text's."""
        for name in self._categories:
            if doc.cats.get(name) is not None and not 0 <= doc.cats[name] <= 1:
                raise InputError(f"A category's value must be from 0 to 1, and a text has {name} = {doc.cats[name]}.")
        values = [MISSING if doc.cats.get(name) is None else doc.cats[name] for name in self._categories]
        return np.broadcast_to(np.array(values, np.float32), (len(words), len(values)))

    def loss(self, states: Tensor, targets: Tensor, lengths: Sequence[int]) -> Tensor:
        logits = self._logits(states, lengths)
        values = targets[np.cumsum([0, *lengths[:-1]]).tolist()].float()
        is_known = values != MISSING
        values = values * is_known
        if not self._is_exclusive:
            losses = functional.binary_cross_entropy_with_logits(logits, values, is_known.float(), reduction="sum")
            return losses / len(logits)
        # The probability that the annotated categories leave over belongs to the others together.
        log_probabilities = logits.log_softmax(dim=1)
        rest = (1 - values.sum(dim=1)).clamp(min=0) * ~is_known.all(dim=1)
        log_rest = log_probabilities.masked_fill(is_known, -1e4).logsumexp(dim=1)
        return -((values * log_probabilities).sum(dim=1) + rest * log_rest).mean()

    def predict(self, states: Tensor, prediction: Prediction) -> None:
        logits = self._logits(states, prediction.lengths) / _TEMPERATURE
        probabilities = logits.softmax(dim=1) if self._is_exclusive else logits.sigmoid()
        for cats, row in zip(prediction.cats, probabilities.tolist(), strict=True):
            cats.update(zip(self._categories, row, strict=True))

"""Tags, and parts of speech with morphological features."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from spacy.tokens import Doc, Token
from torch import Tensor

from ....annotation import Kind
from ....data.lexicon import Ids
from ..prediction import Prediction
from .base import MISSING, Head, output_layer

# "" is not annotated. spaCy writes "_" for a word that is known to have no features.
_READERS: dict[str, Callable[[Token], str]] = {
    "TAG": lambda token: token.tag_,
    "POS": lambda token: token.pos_,
    "MORPH": lambda token: (str(token.morph) or "_") if token.has_morph() else "",
}


class TagHead(Head):
    """A softmax over the seen combinations of the attributes' values.

    The loss is -log of the total probability of the classes that agree with a word's annotated attributes.
    """

    agrees: Tensor

    @classmethod
    def inventory(cls, kind: Kind, docs: Sequence[Doc]) -> Any:
        seen = sorted({values for doc in docs for token in doc if any(values := _read(token, kind.attributes))})
        # White space gets what it has in the labels, or nothing: the student must not get a label of ours.
        spaces = Counter(_read(token, kind.attributes) for doc in docs for token in doc if token.text.isspace())
        on_spaces = max(sorted(spaces), key=spaces.__getitem__, default=("",) * len(kind.attributes))
        return {"seen": seen, "on_spaces": on_spaces}

    def __init__(self, kind: Kind, inventory: Any, width: int) -> None:
        super().__init__(kind, inventory, width)
        self._attributes = kind.attributes
        self._on_spaces = tuple(inventory["on_spaces"])
        seen = list(map(tuple, inventory["seen"]))
        self._ids = {values: index for index, values in enumerate(seen)}
        table = np.array(seen)
        agrees = ((table[:, None] == table) | (table[:, None] == "")).all(axis=2)
        # A partial annotation is a class only if no fuller one agrees with it.
        is_class = agrees.sum(axis=1) == 1
        self._classes = [values for values, keep in zip(seen, is_class, strict=True) if keep]
        self.register_buffer("agrees", torch.from_numpy(agrees[:, is_class]), persistent=False)
        self.output = output_layer(width, len(self._classes))

    def targets(self, doc: Doc, words: Sequence[Token]) -> Ids:
        return np.array([[self._ids.get(_read(word, self._attributes), MISSING)] for word in words], np.int64)

    def loss(self, states: Tensor, targets: Tensor, lengths: Sequence[int]) -> Tensor:
        is_allowed = self.agrees[targets[:, 0]] | (targets == MISSING)
        logits: Tensor = self.output(states)
        return (logits.logsumexp(dim=1) - logits.masked_fill(~is_allowed, -torch.inf).logsumexp(dim=1)).mean()

    def predict(self, states: Tensor, prediction: Prediction) -> None:
        best = [self._classes[index] for index in self.output(states).argmax(dim=1).tolist()]
        for column, attribute in enumerate(self._attributes):
            prediction.set_strings(attribute, [values[column] for values in best], on_spaces=self._on_spaces[column])


def _read(token: Token, attributes: Sequence[str]) -> tuple[str, ...]:
    return tuple(_READERS[attribute](token) for attribute in attributes)

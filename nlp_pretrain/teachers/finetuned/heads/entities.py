"""Named entities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from spacy.tokens import Doc, Token
from torch import Tensor

from ....annotation import Kind
from ....annotation.docs import IOB_BEGIN, IOB_INSIDE, IOB_OUTSIDE
from ....data.lexicon import Ids
from ..decoding import viterbi_iob
from ..prediction import Prediction
from .base import MISSING, Head, cross_entropy, output_layer


class EntityHead(Head):
    """A softmax over IOB tags. No entity crosses a predicted sentence boundary, as none of spaCy's can."""

    @classmethod
    def inventory(cls, kind: Kind, docs: Sequence[Doc]) -> Any:
        return sorted({token.ent_type_ for doc in docs for token in doc if token.ent_iob} - {""})

    def __init__(self, kind: Kind, inventory: Any, width: int) -> None:
        super().__init__(kind, inventory, width)
        self._types: list[str] = inventory
        self._begin_tags = {name: 1 + 2 * index for index, name in enumerate(self._types)}
        self.output = output_layer(width, 1 + 2 * len(self._types))

    def targets(self, doc: Doc, words: Sequence[Token]) -> Ids:
        tags = np.full((len(doc), 1), MISSING, np.int64)
        # The type of the entity that a word has begun. One that starts on white space begins at its first word.
        begun = ""
        for token in doc:
            if token.ent_iob != IOB_INSIDE:
                begun = ""
            if token.ent_iob and not token.text.isspace():
                name = token.ent_type_ if token.ent_iob != IOB_OUTSIDE else ""
                tags[token.i] = self._begin_tags[name] + (name == begun) if name else 0
                begun = name
        return tags[[word.i for word in words]]

    def loss(self, states: Tensor, targets: Tensor, lengths: Sequence[int]) -> Tensor:
        return cross_entropy(self.output(states), targets[:, 0])

    def predict(self, states: Tensor, prediction: Prediction) -> None:
        log_probabilities = self.output(states).log_softmax(dim=1).cpu().numpy()
        tags = viterbi_iob(log_probabilities, prediction.is_start)
        prediction.tag_scores[prediction.positions] = np.exp(log_probabilities[np.arange(len(tags)), tags])
        iob = np.full(prediction.offsets[-1], IOB_OUTSIDE, np.int64)
        types = np.full(len(iob), "", object)
        for word in np.flatnonzero(tags):
            index, is_inside = divmod(tags[word] - 1, 2)
            # White space between an entity's words is part of it.
            first = prediction.positions[word - 1] + 1 if is_inside else prediction.positions[word]
            tokens = slice(first, prediction.positions[word] + 1)
            iob[tokens] = IOB_INSIDE if is_inside else IOB_BEGIN
            types[tokens] = self._types[index]
        prediction.columns |= {"ENT_IOB": iob, "ENT_TYPE": types}

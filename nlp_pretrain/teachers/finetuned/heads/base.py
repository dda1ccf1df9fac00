"""What all heads have in common."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray
from spacy.tokens import Doc, Token
from torch import Tensor, nn
from torch.nn import functional

from ....annotation import Kind
from ..prediction import Prediction

# A target that is not annotated.
MISSING = -1


class Head(nn.Module):
    """Learns and predicts one kind of annotation from `states`, (n_words, width), in which texts follow one another."""

    def __init__(self, kind: Kind, inventory: Any, width: int) -> None:
        super().__init__()

    @classmethod
    def inventory(cls, kind: Kind, docs: Sequence[Doc]) -> Any:
        """What its outputs stand for, from the Docs that have its kind. A saved teacher stores it as JSON."""
        return None

    def targets(self, doc: Doc, words: Sequence[Token]) -> NDArray[Any]:
        """(n_words, n_columns), for a Doc that has it. Rows must keep their meaning if cut apart and joined."""
        raise NotImplementedError

    def loss(self, states: Tensor, targets: Tensor, lengths: Sequence[int]) -> Tensor:
        """The mean over all words or texts, in which those that are not annotated count as zero."""
        raise NotImplementedError

    def predict(self, states: Tensor, prediction: Prediction) -> None:
        raise NotImplementedError


def cross_entropy(logits: Tensor, classes: Tensor) -> Tensor:
    return functional.cross_entropy(logits, classes, ignore_index=MISSING, reduction="sum") / len(logits)


def output_layer(width: int, n_classes: int) -> nn.Linear:
    """It starts at zero, so that the first gradients don't push the transformer in random directions."""
    layer = nn.Linear(width, n_classes)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer

"""Correcting the gradient of spaCy's static vectors layer.

For a word with no vector, its forward pass gives zeros, but its backward pass uses the table's last row.
"""

from functools import wraps
from typing import Any

from spacy.ml import staticvectors
from spacy.tokens import Doc
from spacy.vectors import Mode, Vectors
from thinc.api import Model, Ragged


def correct_static_vectors(model: Model) -> None:
    for node in model.walk():
        if node._func is staticvectors.forward:
            node._func = _forward


# It keeps the stock function's module, by which the fused engine knows the layer.
@wraps(staticvectors.forward)
def _forward(model: Model, docs: list[Doc], is_train: bool) -> tuple[Ragged, Any]:
    output, backprop = staticvectors.forward(model, docs, is_train)

    def backprop_known(d_output: Ragged) -> Any:
        vectors: Any = docs[0].vocab.vectors
        if isinstance(vectors, Vectors) and vectors.mode == Mode.default:
            rows = vectors.find(keys=[key for doc in docs for key in doc.to_array(vectors.attr).tolist()])
            d_output = Ragged(d_output.data * model.ops.xp.asarray(rows >= 0)[:, None], d_output.lengths)
        return backprop(d_output)

    return output, backprop_known

"""A fix for the gradient of spaCy's `StaticVectors` layer.

For a word with no vector, its forward pass gives zeros, but its backward pass uses the table's last row.
"""

from collections.abc import Callable

from spacy.ml import staticvectors
from spacy.tokens import Doc
from spacy.vectors import Mode, Vectors
from thinc.api import Model, Ragged

from .forward import forward_function


def correct_static_vectors(model: Model) -> None:
    """Give each such layer the corrected forward function. What the model saves is unchanged.

    The layer is kept and not replaced, since a user's own layer may hold it in a closure or an attribute.
    """
    for node in model.walk():
        if forward_function(node) is staticvectors.forward:
            node.replace_callbacks(corrected_forward, init=node.init)


def corrected_forward(model: Model, docs: list[Doc], is_train: bool) -> tuple[Ragged, Callable[[Ragged], list[Doc]]]:
    output, backprop = staticvectors.forward(model, docs, is_train)

    def backprop_known_words(d_output: Ragged) -> list[Doc]:
        vectors = docs[0].vocab.vectors
        if isinstance(vectors, Vectors) and vectors.mode == Mode.default:
            rows = vectors.find(keys=[key for doc in docs for key in doc.to_array(vectors.attr).tolist()])
            d_output = Ragged(d_output.data * model.ops.xp.asarray(rows >= 0)[:, None], d_output.lengths)
        return backprop(d_output)

    return output, backprop_known_words

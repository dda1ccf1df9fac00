"""Fixes for the gradients of two of spaCy's layers.

`StaticVectors` gives zeros for a word with no vector, but its backward pass uses the table's last row.
`CharacterEmbed` keeps only one token's gradient where a text has the same byte at the same position several times.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from spacy.ml import staticvectors
from spacy.tokens import Doc
from spacy.util import registry
from spacy.vectors import Mode, Vectors
from thinc.api import Model, Ragged
from thinc.types import Floats2d

from .forward import forward_function


def correct_gradients(model: Model) -> None:
    """Give each such layer the corrected forward function. What the model saves is unchanged.

    The layer is kept and not replaced, since a user's own layer may hold it in a closure or an attribute.
    """
    for node in model.walk():
        if forward_function(node) is staticvectors.forward:
            node.replace_callbacks(corrected_forward, init=node.init)
        elif node.name == "charembed" and forward_function(node) is _stock_characters_forward():
            node.replace_callbacks(corrected_characters_forward, init=node.init)


def corrected_forward(model: Model, docs: list[Doc], is_train: bool) -> tuple[Ragged, Callable[[Ragged], list[Doc]]]:
    output, backprop = staticvectors.forward(model, docs, is_train)

    def backprop_known_words(d_output: Ragged) -> list[Doc]:
        vectors = docs[0].vocab.vectors
        if isinstance(vectors, Vectors) and vectors.mode == Mode.default:
            rows = vectors.find(keys=[key for doc in docs for key in doc.to_array(vectors.attr).tolist()])
            d_output = Ragged(d_output.data * model.ops.xp.asarray(rows >= 0)[:, None], d_output.lengths)
        return backprop(d_output)

    return output, backprop_known_words


def corrected_characters_forward(
    model: Model, docs: list[Doc], is_train: bool
) -> tuple[list[Floats2d], Callable[[list[Floats2d]], list[Doc]]]:
    """`E` is (positions, 256, width). A token's output is `E[position, byte]` for each of its positions."""
    ops: Any = model.ops
    table: Any = model.get_param("E")
    n_positions, n_bytes, width = table.shape
    offsets = n_bytes * np.arange(n_positions)
    rows = [ops.asarray1i((doc.to_utf8_array(nr_char=n_positions) + offsets).ravel().astype("i")) for doc in docs]
    outputs = [table.reshape(-1, width)[each].reshape(-1, n_positions * width) for each in rows]

    def backprop(d_outputs: list[Floats2d]) -> list[Doc]:
        d_table = ops.alloc2f(n_positions * n_bytes, width)
        for each, d_output in zip(rows, d_outputs, strict=True):
            ops.scatter_add(d_table, each, ops.as_contig(d_output).reshape(-1, width))
        model.inc_grad("E", d_table.reshape(table.shape))
        return []

    return outputs, backprop


def _stock_characters_forward() -> object:
    """Its module is private, so it is found through the registry."""
    return forward_function(registry.get("layers", "spacy.CharEmbed.v1")(nM=1, nC=1))

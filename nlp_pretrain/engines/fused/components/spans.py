"""The span categorizer on n-grams, with `spacy.mean_max_reducer`.

scores = scorer(maxout block([last, first, mean, max] of the span's states))
"""

from typing import Any

import numpy as np
from spacy.pipeline.spancat import ngram_suggester

from ....annotation.gold import Gold
from ....jit.arrays import Ints
from ..matching import UnsupportedModel, flatten_chain, layer_kind
from ..specs import MaxoutBlock
from .base import TokenComponent, layers_of

# The sign bit is left clear, so that no set of labels looks like an absent text.
LABELS_PER_COLUMN = 31


class Spans(TokenComponent):
    """For each size of n-gram, a token's targets are a bit set of the labels of the span that starts at it."""

    def __init__(self, pipe: Any) -> None:
        super().__init__(pipe)
        if getattr(pipe.suggester, "func", None) is not ngram_suggester:
            raise UnsupportedModel("its suggester is not the stock one for n-grams")
        self.sizes: list[int] = list(pipe.suggester.keywords["sizes"])
        select, _, reducer, scorer = layers_of(pipe.model, "chain", "with_getitem", "extract_spans", None, None)
        self.tok2vec, _ = layers_of(select.layers[0], "chain", None, "list2ragged")
        pooling, hidden = layers_of(reducer, "chain", None, None)
        layers_of(pooling, "concatenate", "reduce_last", "reduce_first", "reduce_mean", "reduce_max")
        self.hidden = MaxoutBlock.match(flatten_chain(hidden))
        self.dropouts = [self.hidden.dropout]
        self.is_exclusive = layer_kind(scorer) == "softmax" and scorer.attrs["softmax_temperature"] == 1
        self.output = scorer if self.is_exclusive else layers_of(scorer, "chain", "linear", "logistic")[0]
        self._labels = {label: index for index, label in enumerate(pipe.labels)}
        self.n_labels = len(self._labels)
        # If there is an output after the labels', for the spans that have none, the weight of their gradient.
        self.negative_weight = float(pipe.cfg["negative_weight"]) if pipe.add_negative_label else None
        self.columns_per_size = self.n_labels // LABELS_PER_COLUMN + 1
        self.n_columns = len(self.sizes) * self.columns_per_size
        if self.output.get_dim("nO") != self.n_labels + pipe.add_negative_label:
            raise UnsupportedModel("its outputs are not its labels")
        if not self.sizes or min(self.sizes) < 1 or len(set(self.sizes)) < len(self.sizes):
            raise UnsupportedModel("its suggester's sizes are not distinct and positive")

    def targets(self, gold: Gold) -> Ints | None:
        if self.pipe.key not in gold.spans:
            return None
        bits = np.zeros((len(self.sizes), self.columns_per_size, len(gold.words)), np.int32)
        for start, stop, label in gold.spans[self.pipe.key]:
            if stop - start in self.sizes:
                if label not in self._labels:
                    raise self.new_label_error(repr(label))
                column, bit = divmod(self._labels[label], LABELS_PER_COLUMN)
                bits[self.sizes.index(stop - start), column, start] |= 1 << bit
        return bits.reshape(self.n_columns, -1)

"""Registered functions for custom.cfg. Pass this file with --code-path."""

import re
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

import spacy
from spacy.language import Language
from spacy.tokens import Doc
from thinc.api import Model, Relu, chain, clone, expand_window, residual, with_array


@spacy.registry.readers("custom.Paragraphs.v1")
def create_paragraph_reader(path: str) -> Callable[[Language], Iterator[Doc]]:
    """A text for each paragraph of a file whose lines are wrapped. It is read once in a run."""

    def read(nlp: Language) -> Iterator[Doc]:
        for paragraph in re.split(r"\n\s*\n", Path(path).read_text(encoding="utf-8")):
            yield nlp.make_doc(" ".join(paragraph.split()))

    return read


@spacy.registry.architectures("custom.ReluWindowEncoder.v1")
def create_relu_encoder(width: int, depth: int) -> Model:
    layer = chain(expand_window(window_size=1), Relu(width, 3 * width, normalize=True, dropout=0.0))
    encoder = clone(residual(layer), depth)
    encoder.set_dim("nO", width)
    # The padding keeps neighbouring texts from seeing each other.
    return with_array(encoder, pad=depth)


@spacy.registry.schedules("custom.InverseSquareRoot.v1")
def inverse_square_root(peak: float, warmup_steps: int) -> Iterator[float]:
    """A value for each step. A resumed run draws them again up to its position."""
    for step in count(1):
        yield peak * min(step / warmup_steps, (warmup_steps / step) ** 0.5)

"""A head for each layer of annotation."""

from collections.abc import Sequence

from spacy.tokens import Doc

from ....data.annotation import Layer
from ....errors import InputError
from ..subwords import words_of
from .base import Head
from .categories import CategoryHead
from .entities import EntityHead
from .lemmas import LemmaHead
from .parser import ParserHead
from .sentences import SentenceHead
from .spans import SpanHead
from .tags import TagHead

SENTENCES = Layer("senter")


def select_layers(layers: Sequence[Layer], docs: Sequence[Doc]) -> list[Layer]:
    """The distinct layers in a fixed order. Sentences come first, since trees and entities lie within them."""
    for layer in layers:
        # spaCy counts a Doc of one token as having sentence boundaries.
        shortest = 2 if layer == SENTENCES else 1
        if not any(layer.is_in(doc) and len(words_of(doc)) >= shortest for doc in docs):
            raise InputError(f"The teacher can't learn the {layer.kind}: no labelled text is annotated for it.")
    others = sorted(set(layers) - {SENTENCES}, key=lambda layer: (layer.kind, layer.spans_key, layer.categories))
    return [SENTENCES, *others] if any(layer.splits_sentences for layer in layers) else others


def build_head(layer: Layer, docs: Sequence[Doc], width: int) -> Head:
    docs = [doc for doc in docs if layer.is_in(doc)]
    match layer.kind:
        case "tagger":
            return TagHead(("TAG",), docs, width)
        case "morphologizer":
            return TagHead(("POS", "MORPH"), docs, width)
        case "trainable_lemmatizer":
            return LemmaHead(docs, width)
        case "senter":
            return SentenceHead(width)
        case "parser":
            return ParserHead(docs, width)
        case "ner":
            return EntityHead(docs, width)
        case "spancat":
            return SpanHead(layer.spans_key, docs, width)
        case "textcat" | "textcat_multilabel":
            return CategoryHead(layer, docs, width)

"""A head for each kind of annotation."""

from collections.abc import Sequence
from typing import Any

from spacy.tokens import Doc

from ....annotation import Kind, kind_named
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

SENTENCES = kind_named("senter")


def select_kinds(kinds: Sequence[Kind], docs: Sequence[Doc]) -> list[Kind]:
    """The distinct kinds in a fixed order. Sentences come first, since trees and entities lie within them."""
    for kind in kinds:
        # spaCy counts a Doc of one token as having sentence boundaries.
        shortest = 2 if kind == SENTENCES else 1
        if not any(kind.is_in(doc) and len(words_of(doc)) >= shortest for doc in docs):
            raise InputError(f"The teacher can't learn the {kind.factory}: no labelled text is annotated for it.")
    others = sorted(set(kinds) - {SENTENCES}, key=lambda kind: (kind.factory, kind.spans_key, kind.categories))
    return [SENTENCES, *others] if any(kind.splits_sentences for kind in kinds) else others


# By the kind's factory.
HEADS: dict[str, type[Head]] = {
    "tagger": TagHead,
    "morphologizer": TagHead,
    "trainable_lemmatizer": LemmaHead,
    "senter": SentenceHead,
    "parser": ParserHead,
    "ner": EntityHead,
    "spancat": SpanHead,
    "textcat": CategoryHead,
    "textcat_multilabel": CategoryHead,
}


def inventory_of(kind: Kind, docs: Sequence[Doc]) -> Any:
    return HEADS[kind.factory].inventory(kind, [doc for doc in docs if kind.is_in(doc) and words_of(doc)])


def build_head(kind: Kind, docs: Sequence[Doc], width: int) -> Head:
    return HEADS[kind.factory](kind, inventory_of(kind, docs), width)

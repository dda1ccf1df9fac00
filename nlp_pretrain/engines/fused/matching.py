"""Helpers for matching the structure of a built Thinc model."""

from collections.abc import Sequence
from typing import TypeVar

from thinc.api import Model

from ..corrections import corrected_characters_forward, corrected_forward
from ..forward import forward_function

Item = TypeVar("Item")


class UnsupportedModel(Exception):
    """The message says what the fused engine can't run."""


def layer_kind(node: Model) -> str:
    """The module of Thinc or spaCy whose forward function the layer runs, such as "maxout", or else ""."""
    if type(node) is not Model:
        return ""
    forward = forward_function(node)
    if forward is corrected_forward:
        return "staticvectors"
    if forward is corrected_characters_forward:
        return "_character_embed"
    package, _, module = getattr(forward, "__module__", "").rpartition(".")
    return module if package in ("thinc.layers", "spacy.ml", "spacy_legacy.layers") else ""


def all_uses(node: Model) -> list[Model]:
    """Like `Model.walk`, but a shared layer is listed each time that it is used."""
    return [node, *(each for layer in node.layers for each in all_uses(layer))]


def flatten_chain(node: Model) -> list[Model]:
    """A chain's layers, however it is nested. Any other layer is a chain of one."""
    if layer_kind(node) != "chain":
        return [node]
    return [each for layer in node.layers for each in flatten_chain(layer)]


def expect(node: Model, kind: str) -> Model:
    if layer_kind(node) != kind:
        raise UnsupportedModel(f"it has a {node.name[:60]} layer in place of the stock {kind}")
    return node


def unwrap(node: Model, kind: str) -> Model:
    """The only child of a wrapper such as `with_array` or `residual`."""
    return exactly(expect(node, kind).layers, 1)[0]


def exactly(items: Sequence[Item], count: int) -> Sequence[Item]:
    return at_least(items if len(items) == count else [], count)


def at_least(items: Sequence[Item], count: int) -> Sequence[Item]:
    if len(items) < count:
        raise UnsupportedModel("it is not one of spaCy's embeddings followed by one of its window encoders")
    return items

"""Matching a built Thinc model, layer by layer, against the one network that we have fused."""

from dataclasses import dataclass
from typing import Any

from spacy.attrs import intify_attr
from thinc.api import Model


class Unrecognised(Exception):
    """The message says what the fused engine can't run."""


@dataclass(frozen=True)
class Block:
    """A maxout, a layer norm and dropout."""

    maxout: Model
    norm: Model
    dropper: Model | None

    @property
    def dropout(self) -> float:
        return float(self.dropper.attrs["dropout_rate"] * self.dropper.attrs["is_enabled"]) if self.dropper else 0.0


@dataclass(frozen=True)
class Architecture:
    attributes: list[int]
    tables: list[Model]
    static_vectors: Model | None
    mix: Block
    window: int
    layers: list[Block]
    hidden: Block | None
    output: Model

    @property
    def width(self) -> int:
        return self.mix.maxout.get_dim("nO")

    @property
    def reach(self) -> int:
        """How far a token sees to either side, and so how many rows of padding part the texts."""
        return self.window * len(self.layers)

    @property
    def embeddings(self) -> list[Model]:
        return [*self.tables, *filter(None, [self.static_vectors])]

    @property
    def blocks(self) -> list[Block]:
        return [self.mix, *self.layers, *filter(None, [self.hidden])]


def recognise(tok2vec: Model, head: Model) -> Architecture:
    with_weights = [node for node in _nodes(tok2vec) if node.param_names]
    if len({node.id for node in with_weights}) < len(with_weights):
        raise Unrecognised("its layers share weights")
    *features, mix, to_list, encoder = _at_least(_steps(tok2vec), 4)
    static_vectors = None
    if len(features) == 1:
        hashed, static_vectors = _exactly(_expect(features[0], "concatenate").layers, 2)
        _expect(static_vectors, "staticvectors")
        features = _steps(hashed)
    attributes, tables = _embeddings(features)
    _expect(to_list, "ragged2list")
    window, layers = _encoder(encoder)
    *hidden, output = _steps(head)
    mix_block = _block(_steps(_inner(mix, "with_array")))
    widths = {node.get_dim("nO") for node in [*tables, static_vectors or tables[0], mix_block.maxout]}
    if len(widths) > 1:
        raise Unrecognised("its embeddings differ in width")
    return Architecture(
        attributes,
        tables,
        static_vectors,
        mix_block,
        window,
        layers,
        _block(hidden) if hidden else None,
        _expect(output, "linear"),
    )


def _embeddings(steps: list[Model]) -> tuple[list[int], list[Model]]:
    """Each table, and the attribute that it embeds."""
    extractor, to_ragged, embed = _exactly(steps, 3)
    columns = _expect(extractor, "featureextractor").attrs["columns"]
    _expect(to_ragged, "list2ragged")
    inner = _inner(embed, "with_array")
    attributes, tables = [], []
    for branch in inner.layers if _kind(inner) == "concatenate" else [inner]:
        select, table = _exactly(_steps(branch), 2)
        rows, column = _exactly(_expect(select, "array_getitem").attrs["index"], 2)
        if rows not in (slice(0, None), slice(None)) or not isinstance(column, int):
            raise Unrecognised("it selects its features in another way")
        attributes.append(int(intify_attr(columns[column])))
        tables.append(_expect(table, "hashembed"))
    return attributes, tables


def _encoder(encoder: Model) -> tuple[int, list[Block]]:
    windows, layers = set(), []
    for residual in _steps(_inner(encoder, "with_array")):
        expand, *rest = _steps(_inner(residual, "residual"))
        windows.add(_expect(expand, "expand_window").attrs["window_size"])
        layers.append(_block(rest))
    window = windows.pop()
    if windows or encoder.attrs["pad"] != window * len(layers):
        raise Unrecognised("its windows or its padding are not MaxoutWindowEncoder's")
    return window, layers


def _block(steps: list[Model]) -> Block:
    maxout, norm, *rest = _at_least(steps, 2)
    if _expect(maxout, "maxout").get_dim("nP") > 255:
        raise Unrecognised("it has over 255 maxout pieces")
    return Block(maxout, _expect(norm, "layernorm"), _expect(_exactly(rest, 1)[0], "dropout") if rest else None)


def _kind(node: Model) -> str:
    """The stock module whose forward function a layer runs. A layer's name proves nothing."""
    package, _, module = getattr(node._func, "__module__", "").rpartition(".")
    return module if package in ("thinc.layers", "spacy.ml") and type(node) is Model else ""


def _nodes(node: Model) -> list[Model]:
    """Unlike `walk`, this lists a shared layer each time that it is used."""
    return [node, *(each for layer in node.layers for each in _nodes(layer))]


def _steps(node: Model) -> list[Model]:
    """A chain's layers, however it is nested."""
    return [step for layer in node.layers for step in _steps(layer)] if _kind(node) == "chain" else [node]


def _expect(node: Model, kind: str) -> Model:
    if _kind(node) != kind:
        raise Unrecognised(f"it has a {node.name[:60]} layer in place of the stock {kind}")
    return node


def _inner(node: Model, kind: str) -> Model:
    return _exactly(_expect(node, kind).layers, 1)[0]


def _exactly(parts: Any, count: int) -> Any:
    return _at_least(parts if len(parts) == count else [], count)


def _at_least(parts: Any, count: int) -> Any:
    if len(parts) < count:
        raise Unrecognised("it is not MultiHashEmbed followed by MaxoutWindowEncoder")
    return parts

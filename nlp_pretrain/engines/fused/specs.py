"""The kinds of layer that the fused engine can run. A spec holds a layer's Thinc nodes, and knows nothing of devices.

The encoder is an embedding spec followed by a list of layer specs. Each kind has:

    match     builds the spec from Thinc layers, or raises `UnsupportedModel`
    dropouts  the places where it applies dropout
    example   a small Thinc model of its kind, on which the CPU's kernels are checked

To add a kind, define it here, list it in the table at the end, and give it an op in cpu/layers/ and cuda/layers.py.

All of an encoder's layers must have the same `receptive_field`, and its `with_array` must pad by their sum
or, without `separates_texts`, not at all.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from spacy.attrs import intify_attr
from spacy.ml.models import tok2vec
from spacy.ml.models.tok2vec import MaxoutWindowEncoder, MishWindowEncoder, MultiHashEmbed
from spacy.tokens import Doc
from thinc.api import Linear, Maxout, Model, chain

from ...data.batch import Batch
from ...data.lexicon import Ids, Lexicon
from ...data.vectors import WordVectors
from ...objectives import Targets, TrainingData
from ...objectives.base import LossTerm
from ...objectives.classes import ClassTargets
from ...objectives.contexts import ContextTargets
from ...objectives.mix import MixedTargets
from .matching import UnsupportedModel, all_uses, at_least, exactly, expect, flatten_chain, layer_kind, unwrap

Spec = TypeVar("Spec")
# A winning piece's index is stored in a byte.
_MAX_PIECES = 255


@dataclass(frozen=True, eq=False)
class DropoutSite:
    """A place where dropout may be applied to each unit of each row. Without a Thinc layer, its rate is zero."""

    node: Model | None

    @property
    def rate(self) -> float:
        if self.node is None or not self.node.attrs["is_enabled"]:
            return 0.0
        return float(self.node.attrs["dropout_rate"])


@dataclass(frozen=True)
class MaxoutBlock:
    """maxout >> layer norm >> dropout, as Thinc's `Maxout(normalize=True)` builds it.

    A `Mish` layer may stand for the maxout. It counts as one piece, to which the activation is applied.
    """

    maxout: Model
    norm: Model
    dropout: DropoutSite

    @classmethod
    def match(cls, nodes: Sequence[Model], kind: str = "maxout") -> "MaxoutBlock":
        maxout, norm, *rest = at_least(nodes, 2)
        if expect(maxout, kind).has_dim("nP") and maxout.get_dim("nP") > _MAX_PIECES:
            raise UnsupportedModel(f"it has over {_MAX_PIECES} maxout pieces")
        expect(norm, "layernorm")
        return cls(maxout, norm, DropoutSite(expect(exactly(rest, 1)[0], "dropout") if rest else None))

    @property
    def n_units(self) -> int:
        return self.maxout.get_dim("nO")

    @property
    def n_pieces(self) -> int:
        return 1 if self.is_mish else self.maxout.get_dim("nP")

    @property
    def is_mish(self) -> bool:
        return layer_kind(self.maxout) == "mish"


class _Spec(ABC):
    @property
    @abstractmethod
    def dropouts(self) -> list[DropoutSite]: ...


class EmbedSpec(_Spec):
    """The start of the encoder: from each token's own features to a vector."""

    @classmethod
    @abstractmethod
    def match(cls, nodes: Sequence[Model]) -> "EmbedSpec":
        """`nodes` is the tok2vec's chain, up to its `encode` layer."""

    @staticmethod
    @abstractmethod
    def example(width: int) -> Model:
        """A tok2vec's `embed` layer."""

    @property
    @abstractmethod
    def width(self) -> int: ...

    @property
    @abstractmethod
    def embeddings(self) -> list[Model]:
        """The layers whose dropout is one mask over the width for the whole batch, at `attrs["dropout_rate"]`."""


class LayerSpec(_Spec):
    """A layer of the encoder: from a window of rows to a row."""

    # How many rows it reads to either side.
    receptive_field: int
    # Otherwise a batch is one sequence, and each layer sees zeros beyond its two ends.
    separates_texts = True

    @classmethod
    @abstractmethod
    def match(cls, nodes: Sequence[Model]) -> "LayerSpec":
        """`nodes` holds one Thinc layer, from the flattened chain inside the tok2vec's `encode` layer."""

    @staticmethod
    @abstractmethod
    def example(width: int) -> Model:
        """A tok2vec's `encode` layer, made of this kind."""


class HeadSpec(_Spec):
    """From the encoder's states to the outputs that a loss is computed on."""

    @classmethod
    @abstractmethod
    def match(cls, nodes: Sequence[Model]) -> "HeadSpec":
        """`nodes` is the head's chain."""

    @staticmethod
    @abstractmethod
    def example(width: int) -> tuple[Model, Targets]:
        """An initialized head, and targets for any corpus."""


@dataclass(frozen=True, eq=False)
class HashEmbed(EmbedSpec):
    """`MultiHashEmbed`: a hashed embedding of each attribute, and perhaps a static vector, mixed by a maxout block."""

    # For each table, the attribute that it embeds.
    attributes: list[int]
    tables: list[Model]
    static_vectors: Model | None
    mix: MaxoutBlock

    @classmethod
    def match(cls, nodes: Sequence[Model]) -> "HashEmbed":
        *features, mix, to_list = at_least(nodes, 3)
        static_vectors = None
        if len(features) == 1:
            hashed, static_vectors = exactly(expect(features[0], "concatenate").layers, 2)
            features = flatten_chain(hashed)
        return cls._match_tables(features, static_vectors, mix, to_list)

    @classmethod
    def _match_tables(
        cls, features: Sequence[Model], static_vectors: Model | None, mix: Model, to_list: Model, *others: Model
    ) -> Any:
        """`others` are a subclass's own fields."""
        if static_vectors is not None and not _is_legacy_vectors(static_vectors):
            expect(static_vectors, "staticvectors")
        extractor, to_ragged, embed = exactly(features, 3)
        columns = expect(extractor, "featureextractor").attrs["columns"]
        expect(to_ragged, "list2ragged")
        branches = unwrap(embed, "with_array")
        attributes = []
        tables = []
        for branch in branches.layers if layer_kind(branches) == "concatenate" else [branches]:
            select, table = exactly(flatten_chain(branch), 2)
            rows, column = exactly(expect(select, "array_getitem").attrs["index"], 2)
            if rows not in (slice(0, None), slice(None)) or not isinstance(column, int):
                raise UnsupportedModel("it selects its features in another way")
            attributes.append(int(intify_attr(columns[column])))
            tables.append(expect(table, "hashembed"))
        expect(to_list, "ragged2list")
        block = MaxoutBlock.match(flatten_chain(unwrap(mix, "with_array")))
        spec = cls(attributes, tables, static_vectors, block, *others)
        if any(node.get_dim("nO") != spec.width for node in spec.embeddings):
            raise UnsupportedModel("its embeddings differ in width")
        return spec

    @staticmethod
    def example(width: int) -> Model:
        return MultiHashEmbed(width, ["ORTH", "LENGTH", "SPACY"], [50, 20, 10], include_static_vectors=True)

    @property
    def width(self) -> int:
        return self.mix.n_units

    @property
    def embeddings(self) -> list[Model]:
        return self.tables if self.static_vectors is None else [*self.tables, self.static_vectors]

    @property
    def dropouts(self) -> list[DropoutSite]:
        return [self.mix.dropout]

    @property
    def has_legacy_vectors(self) -> bool:
        return self.static_vectors is not None and _is_legacy_vectors(self.static_vectors)

    def word_vectors(self, data: TrainingData) -> WordVectors:
        return WordVectors(data.corpus.lexicon, is_legacy=True) if self.has_legacy_vectors else data.vectors


def _is_legacy_vectors(node: Model) -> bool:
    return layer_kind(node) == "staticvectors_v1" and node.attrs["key_attr"] == "ORTH"


@dataclass(frozen=True, eq=False)
class CharacterEmbed(HashEmbed):
    """`CharacterEmbed`: as `HashEmbed`, after an embedding of each of a word's first and last bytes."""

    characters: Model

    @classmethod
    def match(cls, nodes: Sequence[Model]) -> "CharacterEmbed":
        features, mix, to_list = exactly(nodes, 3)
        spelled, hashed, *rest = at_least(expect(features, "concatenate").layers, 2)
        characters, to_ragged = exactly(flatten_chain(spelled), 2)
        expect(characters, "_character_embed")
        expect(to_ragged, "list2ragged")
        static_vectors = exactly(rest, 1)[0] if rest else None
        spec: CharacterEmbed = cls._match_tables(flatten_chain(hashed), static_vectors, mix, to_list, characters)
        return spec

    @staticmethod
    def example(width: int) -> Model:
        return tok2vec.CharacterEmbed(width, rows=50, nM=6, nC=4, include_static_vectors=True)

    def character_rows(self, lexicon: Lexicon) -> NDArray[np.int32]:
        """(words, positions): the rows to concatenate, in the table viewed as (positions * 256, width)."""
        count, size = self.characters.get_dim("nC"), self.characters.get_dim("nV")

        def rows_of(words: Doc) -> NDArray[np.int64]:
            return np.asarray(words.to_utf8_array(nr_char=count)) + size * np.arange(count)

        return lexicon.table("features", ["bytes", count], np.int32, rows_of)


@dataclass(frozen=True, eq=False)
class MaxoutWindow(LayerSpec):
    """A layer of `MaxoutWindowEncoder`: residual(expand_window >> maxout block)."""

    receptive_field: int
    block: MaxoutBlock
    kind = "maxout"

    @classmethod
    def match(cls, nodes: Sequence[Model]) -> "MaxoutWindow":
        expand, *block = flatten_chain(unwrap(nodes[0], "residual"))
        return cls(expect(expand, "expand_window").attrs["window_size"], MaxoutBlock.match(block, cls.kind))

    @staticmethod
    def example(width: int) -> Model:
        # On masked tokens, the first layer uses Winograd's method and the last does not.
        return MaxoutWindowEncoder(width, window_size=1, maxout_pieces=3, depth=2)

    @property
    def dropouts(self) -> list[DropoutSite]:
        return [self.block.dropout]


class MishWindow(MaxoutWindow):
    """A layer of `MishWindowEncoder`, which puts no padding between texts."""

    kind = "mish"
    separates_texts = False

    @staticmethod
    def example(width: int) -> Model:
        return MishWindowEncoder(width, window_size=1, depth=2)


class _MaskedContexts(ContextTargets):
    """For the example, whose layers should be pruned."""

    only_masked = True

    def scored(self, batch: Batch) -> Ids:
        return np.flatnonzero(batch.masked)


@dataclass(frozen=True, eq=False)
class TokenHead(HeadSpec):
    """An optional maxout block and a linear layer, applied to each scored token."""

    hidden: MaxoutBlock | None
    output: Model

    @classmethod
    def match(cls, nodes: Sequence[Model]) -> "TokenHead":
        *hidden, output = nodes
        return cls(MaxoutBlock.match(hidden) if hidden else None, expect(output, "linear"))

    @staticmethod
    def example(width: int) -> tuple[Model, Targets]:
        n_classes = 48
        head: Model = chain(Maxout(width, width, 2, normalize=True), Linear(2 * n_classes + width, width))
        classes = ClassTargets(lambda words: np.remainder(words[:, None], [5, 11]), n_classes)
        vectors = np.random.default_rng(0).standard_normal((7, width), np.float32)
        contexts = _MaskedContexts(vectors, np.arange(1000) % len(vectors))
        terms = [
            LossTerm(classes, weight=1.0, rows=slice(None), columns=slice(0, 2 * n_classes)),
            LossTerm(contexts, weight=2.0, rows=slice(None), columns=slice(2 * n_classes, None)),
        ]
        return head.initialize(), MixedTargets(terms)

    @property
    def dropouts(self) -> list[DropoutSite]:
        return [self.hidden.dropout] if self.hidden else []


EMBED_SPECS: list[type[EmbedSpec]] = [HashEmbed, CharacterEmbed]
LAYER_SPECS: list[type[LayerSpec]] = [MaxoutWindow, MishWindow]
HEAD_SPECS: list[type[HeadSpec]] = [TokenHead]


@dataclass(frozen=True)
class NetworkSpec:
    embed: EmbedSpec
    layers: list[LayerSpec]
    heads: dict[str, HeadSpec]

    @cached_property
    def receptive_field(self) -> int:
        """How many tokens the encoder sees to either side, and so how many rows of padding a batch has at its ends."""
        return sum(layer.receptive_field for layer in self.layers)

    @cached_property
    def gap(self) -> int:
        """How many rows of padding separate the texts."""
        return self.receptive_field if all(layer.separates_texts for layer in self.layers) else 0

    @cached_property
    def dropouts(self) -> list[DropoutSite]:
        """In the order in which their keys are drawn."""
        return [site for spec in (self.embed, *self.layers, *self.heads.values()) for site in spec.dropouts]


def match_network(encoder: Model, heads: Mapping[str, Model]) -> NetworkSpec:
    """The specs of a built network. Raises `UnsupportedModel` unless every layer has one."""
    with_weights = [node for model in (encoder, *heads.values()) for node in all_uses(model) if node.param_names]
    if len({node.id for node in with_weights}) < len(with_weights):
        raise UnsupportedModel("its layers share weights")
    *embed_nodes, encode = flatten_chain(encoder)
    embed = _first_match([kind.match for kind in EMBED_SPECS], embed_nodes)
    links = flatten_chain(unwrap(encode, "with_array"))
    layers = [_first_match([kind.match for kind in LAYER_SPECS], [link]) for link in links]
    shapes = {(layer.receptive_field, layer.separates_texts) for layer in layers}
    if len(shapes) > 1 or encode.attrs["pad"] != NetworkSpec(embed, layers, {}).gap:
        raise UnsupportedModel("its windows or its padding are not those of spaCy's encoders")
    head_matchers = [kind.match for kind in HEAD_SPECS]
    return NetworkSpec(
        embed, layers, {name: _first_match(head_matchers, flatten_chain(head)) for name, head in heads.items()}
    )


def _first_match(matchers: Sequence[Callable[[Sequence[Model]], Spec]], nodes: Sequence[Model]) -> Spec:
    """If none matches, the first one's reason is raised."""
    reasons = []
    for match in matchers:
        try:
            return match(nodes)
        except UnsupportedModel as reason:
            reasons.append(reason)
    raise reasons[0]

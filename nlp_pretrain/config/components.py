"""Choices about a config's components that are made without building the pipeline."""

from collections.abc import Mapping
from typing import Any

from spacy.language import Language
from spacy.util import registry

from ..errors import ConfigError
from .tree import Section, function_calls, lookup

# spaCy's default, which is kept for up to 16 classes.
_BAG_LENGTH = 2**18
# Each weight takes 4 bytes in the pipeline and about 40 in training, and every step updates them all.
_BAG_WEIGHTS = 2**22
_MIN_BAG_LENGTH = 2**13


def bag_of_words_length(n_classes: int) -> int:
    """`TextCatBOW`'s number of hash buckets. Each class has a weight in each."""
    length = min(_BAG_LENGTH, max(_BAG_WEIGHTS // max(1, n_classes), _MIN_BAG_LENGTH))
    # Down to a power of two, since spaCy would round it up to one.
    return 1 << (length.bit_length() - 1)


def tok2vec_place(config: Mapping[str, Any]) -> dict[str, str]:
    """The `component` and `layer` of a shared tok2vec with a listener, or else of the first embedded in a component."""
    names = lookup(config, "nlp.pipeline")
    sections = lookup(config, "components") or {}
    in_order = map(str, names) if isinstance(names, list) else sections
    blocks = {name: sections[name] for name in in_order if isinstance(sections.get(name), dict)}
    shared = [name for name, block in blocks.items() if block.get("factory", block.get("component", name)) == "tok2vec"]
    architectures = {name: _tok2vec_architecture(block) for name, block in blocks.items() if name not in shared}
    embedded = [name for name, architecture in architectures.items() if architecture and "Listener" not in architecture]
    # A sourced component's layers are known only once it is loaded.
    sourced = [name for name in architectures if "source" in blocks[name]]
    has_listener = any("Listener" in architecture for architecture in architectures.values())
    for name in (shared if has_listener else []) + embedded + shared + sourced:
        return {"component": name, "layer": "" if name in shared else "tok2vec"}
    raise ConfigError(
        "The config's pipeline has no tok2vec to pretrain, shared or inside a component.\n"
        "If it has, name its component in [pretraining]. For a new config, see nlp-pretrain init --help."
    )


def _tok2vec_architecture(block: Mapping[str, Any]) -> str:
    registry.ensure_populated()
    if "model" not in block and Language.has_factory(factory := str(block.get("factory"))):
        block = Language.get_factory_meta(factory).default_config or {}
    return str(lookup(block, "model.tok2vec.@architectures") or "")


def vector_switches(config: Mapping[str, Any]) -> list[tuple[Section, str]]:
    """Each layer's section that has a setting for static vectors, with that setting's key."""
    blocks = [block for _, block in function_calls(config["components"], "components")]
    return [
        (block, key) for block in blocks for key in ("include_static_vectors", "pretrained_vectors") if key in block
    ]

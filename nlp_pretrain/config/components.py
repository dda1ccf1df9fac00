"""Finding, without building it, the component to pretrain in a config that names none."""

from collections.abc import Mapping
from typing import Any

from spacy.language import Language
from spacy.util import registry

from ..errors import ConfigError
from .tree import lookup


def tok2vec_component(config: Mapping[str, Any]) -> str:
    """A shared tok2vec, or else the first component that has one of its own."""
    names, sections = lookup(config, "nlp.pipeline"), lookup(config, "components") or {}
    in_order = map(str, names) if isinstance(names, list) else sections
    blocks = {name: sections[name] for name in in_order if isinstance(sections.get(name), dict)}
    for fits in (_is_tok2vec, _holds_tok2vec):
        for name, block in blocks.items():
            if fits(name, block):
                return name
    raise ConfigError(
        "The config's pipeline has no tok2vec to pretrain, shared or inside a component.\n"
        "If it has, name its component in [pretraining]. For a new config, see nlp-pretrain init --help."
    )


def _is_tok2vec(name: str, block: Mapping[str, Any]) -> bool:
    return block.get("factory", block.get("component", name)) == "tok2vec"


def _holds_tok2vec(name: str, block: Mapping[str, Any]) -> bool:
    registry.ensure_populated()
    if "model" not in block and Language.has_factory(factory := str(block.get("factory"))):
        block = Language.get_factory_meta(factory).default_config or {}
    inner = lookup(block, "model.tok2vec.@architectures")
    return isinstance(inner, str) and "Listener" not in inner

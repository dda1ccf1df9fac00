"""Finding, without building it, the layer to pretrain in a config that names none."""

from collections.abc import Mapping
from typing import Any

from spacy.language import Language
from spacy.util import registry

from ..errors import ConfigError
from .tree import lookup


def tok2vec_place(config: Mapping[str, Any]) -> dict[str, str]:
    """`component` and `layer`: a shared tok2vec that is listened to, or else the first one inside a component."""
    names, sections = lookup(config, "nlp.pipeline"), lookup(config, "components") or {}
    in_order = map(str, names) if isinstance(names, list) else sections
    blocks = {name: sections[name] for name in in_order if isinstance(sections.get(name), dict)}
    shared = [name for name, block in blocks.items() if block.get("factory", block.get("component", name)) == "tok2vec"]
    inner = {name: _inner_architecture(block) for name, block in blocks.items() if name not in shared}
    own = [name for name, architecture in inner.items() if architecture and "Listener" not in architecture]
    # What a sourced component holds is known only once it is loaded.
    sourced = [name for name in inner if "source" in blocks[name]]
    is_heard = any("Listener" in architecture for architecture in inner.values())
    for name in (shared if is_heard else []) + own + shared + sourced:
        return {"component": name, "layer": "" if name in shared else "tok2vec"}
    raise ConfigError(
        "The config's pipeline has no tok2vec to pretrain, shared or inside a component.\n"
        "If it has, name its component in [pretraining]. For a new config, see nlp-pretrain init --help."
    )


def _inner_architecture(block: Mapping[str, Any]) -> str:
    registry.ensure_populated()
    if "model" not in block and Language.has_factory(factory := str(block.get("factory"))):
        block = Language.get_factory_meta(factory).default_config or {}
    return str(lookup(block, "model.tok2vec.@architectures") or "")

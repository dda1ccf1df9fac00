"""`train.cfg`: the config with which stock `spacy train` starts from our weights."""

import os
import re
from pathlib import Path
from typing import Any

from thinc.api import Config

from .functions import called_functions, is_stock
from .load import Settings, pretraining_defaults
from .pipeline import Pipeline
from .tree import Section, assign, inline_references, leaves, lookup
from .upgrade import OUR_OBJECTIVES

_PATH_KEY = re.compile(r"^paths\.|[._](path|source|vectors|vocab|vocab_data|tokenizer|model|dir|file)$")


def training_config(settings: Settings, pipeline: Pipeline, weights: Path) -> Config:
    config = settings.written.copy()
    inline_references(config, settings.config, ["run", "pretraining", settings.pretraining.corpus])
    config.pop("run", None)
    _name_stock_functions(config, settings)
    config["pretraining"].update(component=pipeline.component, layer=pipeline.layer)
    for name, value in list(leaves(config)):
        if _PATH_KEY.search(name) and isinstance(value, str):
            assign(config, name, _absolute(name, value, lookup(settings.config, name)))
    config["paths"]["init_tok2vec"] = str(weights.resolve())
    config["initialize"]["init_tok2vec"] = "${paths.init_tok2vec}"
    return config


def _name_stock_functions(config: Config, settings: Settings) -> None:
    """`spacy train` calls every function in these blocks, though it uses none of them."""
    defaults = pretraining_defaults()
    stock_names = {ours: stock for stock, ours in OUR_OBJECTIVES.items()}
    blocks = {
        "pretraining.objective": settings.objective,
        "pretraining.batcher": settings.batcher,
        "pretraining.optimizer": settings.optimizer,
    }
    for where, block in blocks.items():
        if stock_name := stock_names.get(block.get("@architectures", "")):
            assign(config, where, {**block, "@architectures": stock_name})
        elif not _all_stock(block, where):
            assign(config, where, lookup(defaults, where))
    where = settings.pretraining.corpus
    reader = lookup(settings.config, where)
    # Only our reader takes a list of paths.
    if not _all_stock(reader, where) or isinstance(reader.get("path"), list):
        assign(config, where, {**defaults["corpora"]["pretrain"], "path": None})


def _all_stock(block: Section, where: str) -> bool:
    return all(is_stock(function) for _, _, function in called_functions(block, where))


def _absolute(name: str, written: str, interpolated: Any) -> str:
    """Make a relative path absolute. A package's name, or a path that starts with a variable, stays."""
    if not isinstance(interpolated, str) or not interpolated or "://" in interpolated:
        return written
    if written.lstrip('"').startswith("${"):
        return written
    path = Path(os.path.expanduser(interpolated))
    may_come_later = name.startswith("paths.") or name.endswith(".path")
    is_path = os.path.exists(path) or (may_come_later and (len(path.parts) > 1 or bool(path.suffix)))
    return str(path.absolute()) if is_path else written

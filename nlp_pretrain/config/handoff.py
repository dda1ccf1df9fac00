"""`train.cfg`: the config with which stock `spacy train` starts from our weights."""

import os
import re
from pathlib import Path
from typing import Any

from thinc.api import Config

from .functions import called_functions, is_stock
from .load import Settings, pretraining_defaults
from .pipeline import Pipeline
from .tree import Section, assign, function_calls, inline_references, leaves, lookup
from .upgrade import OUR_OBJECTIVES

PATH_KEY = re.compile(r"^paths\.|[._](path|source|vectors|vocab|vocab_data|tokenizer|model|dir|file)$")


def training_config(settings: Settings, pipeline: Pipeline, weights: Path) -> Config:
    """The user's config with `init_tok2vec` set, absolute paths, no `[run]` and only stock pretraining functions."""
    config = settings.written.copy()
    inline_references(config, settings.config, ["run", "pretraining", settings.pretraining.corpus])
    config.pop("run", None)
    _use_stock_functions(config, settings)
    config["pretraining"].update(component=pipeline.component, layer=pipeline.layer)
    _make_paths_absolute(config, settings)
    config["paths"]["init_tok2vec"] = str(weights.resolve())
    config["initialize"]["init_tok2vec"] = "${paths.init_tok2vec}"
    return config


def transformer_training_config(settings: Settings, folder: Path) -> Config:
    """The user's config with this folder as its transformer, absolute paths, and nothing of the pretraining."""
    config = settings.written.copy()
    where = settings.pretraining.corpus
    inline_references(config, settings.config, ["run", "pretraining", where])
    config.pop("run", None)
    config["pretraining"] = {}
    if where.startswith("corpora.") and where not in (
        config["training"][f"{name}_corpus"] for name in ("train", "dev")
    ):
        del config["corpora"][where.split(".")[1]]
    _make_paths_absolute(config, settings)
    config["paths"]["transformer"] = str(folder.resolve())
    for block in transformer_blocks(config):
        block["name"] = "${paths.transformer}"
    return config


def transformer_blocks(config: Config) -> list[Section]:
    """The sections in which spacy-transformers is given a model's name."""
    blocks = (block for _, block in function_calls(config["components"], "components"))
    return [
        each for each in blocks if each.get("@architectures", "").startswith("spacy-transformers.") and "name" in each
    ]


def _make_paths_absolute(config: Config, settings: Settings) -> None:
    for name, value in list(leaves(config)):
        if PATH_KEY.search(name) and isinstance(value, str):
            assign(config, name, _absolute_path(name, value, lookup(settings.config, name)))


def _use_stock_functions(config: Config, settings: Settings) -> None:
    """Replace pretraining functions that spaCy lacks. `spacy train` resolves them all, though it uses none."""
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


def _absolute_path(name: str, written: str, interpolated: Any) -> str:
    """Make a relative path absolute. A package's name, or a path that starts with a variable, is unchanged."""
    if not isinstance(interpolated, str) or not interpolated or "://" in interpolated:
        return written
    if written.lstrip('"').startswith("${"):
        return written
    path = Path(os.path.expanduser(interpolated))
    may_not_exist_yet = name.startswith("paths.") or name.endswith(".path")
    is_path = os.path.exists(path) or (may_not_exist_yet and (len(path.parts) > 1 or bool(path.suffix)))
    return str(path.absolute()) if is_path else written

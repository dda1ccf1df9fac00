"""`train.cfg`: the config with which stock `spacy train` starts from our weights."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from thinc.api import Config

from ..errors import ConfigError
from ..events import Emit, RunWarning
from .functions import called_functions, is_stock
from .load import Settings, pretraining_defaults
from .pipeline import (
    Pipeline,
    adapting_advice,
    build_pipeline,
    clear_label_lists,
    has_static_vectors,
    list_dependants,
    require_vectors,
)
from .tree import Section, assign, function_calls, inline_references, leaves, lookup
from .upgrade import OUR_OBJECTIVES

# The folder, beside the weights, with the vectors that a run has made.
VECTORS = "vectors"
# All the folders in which a run leaves a model.
MODEL_FOLDERS = ("pipeline", "teacher", "transformer", VECTORS)
PATH_KEY = re.compile(r"^paths\.|[._](path|source|vectors|vocab|vocab_data|tokenizer|model|dir|file)$")


def training_config(settings: Settings, pipeline: Pipeline, weights: Path) -> Config:
    """The user's config with `init_tok2vec` set, absolute paths, no `[run]` or raw text, and only stock functions."""
    config = _without_run(settings)
    _use_stock_functions(config, settings)
    config["pretraining"].update(component=pipeline.component, layer=pipeline.layer)
    drop_raw_text(config, settings)
    if lookup(config, settings.pretraining.corpus) is None:
        # So that `[pretraining]` is complete, and `--paths.raw_text` stays a valid override.
        assign(config, settings.pretraining.corpus, pretraining_defaults()["corpora"]["pretrain"])
    _replace_listeners(config, settings, pipeline)
    _make_paths_absolute(config, settings)
    clear_label_lists(config)
    config["paths"]["init_tok2vec"] = str(weights.resolve())
    config["initialize"]["init_tok2vec"] = "${paths.init_tok2vec}"
    if settings.has_own_vectors:
        config["paths"]["vectors"] = str(weights.resolve().with_name(VECTORS))
        config["initialize"]["vectors"] = "${paths.vectors}"
    return config


def transformer_training_config(settings: Settings, folder: Path) -> Config:
    """The user's config with this folder as its transformer, absolute paths, and nothing of the pretraining."""
    config = _without_run(settings)
    config["pretraining"] = {}
    drop_raw_text(config, settings)
    _make_paths_absolute(config, settings)
    config["paths"]["transformer"] = str(folder.resolve())
    for where in transformer_names(settings.config):
        assign(config, where, "${paths.transformer}")
    return config


def transformer_names(config: Config) -> dict[str, str]:
    """The models' names that spacy-transformers is given, by the dotted name of each setting."""
    return {
        f"{where}.name": str(block["name"])
        for where, block in function_calls(config["components"], "components")
        if block.get("@architectures", "").startswith("spacy-transformers.") and "name" in block
    }


def drop_raw_text(config: Config, settings: Settings) -> None:
    """Remove its reader, unless that reads the labels too, and clear the `[paths]` that only the pretraining used.

    spaCy copies a config into each pipeline that it trains, and a pipeline is handed on.
    """
    labelled = [settings.config["training"][f"{name}_corpus"] for name in ("train", "dev")]
    # Every config has the second, from spaCy's defaults.
    readers = [where for where in (settings.pretraining.corpus, "corpora.pretrain") if where not in labelled]
    inline_references(config, settings.config, readers)
    for section, _, key in (where.rpartition(".") for where in readers):
        ((lookup(config, section) if section else config) or {}).pop(key, None)
    used = {"raw_text", *_path_variables(settings.written)}
    # One path may be made of another.
    while unused := [key for key in used - _path_variables(config) if config["paths"].get(key) is not None]:
        config["paths"] |= dict.fromkeys(unused)


def with_listeners_kept(settings: Settings, pipeline: Pipeline, emit: Emit) -> Pipeline:
    """The pipeline as `train.cfg` will have it. Components that it can't keep whole are refused."""
    config = settings.config.copy()
    if kept := _replace_listeners(config, settings, pipeline):
        place = settings.pretraining.model_copy(update={"component": pipeline.component, "layer": pipeline.layer})
        pipeline = build_pipeline(replace(settings, config=config, pretraining=place))
        for name in kept:
            if has_static_vectors(pipeline.nlp.get_pipe(name).model):  # type: ignore[attr-defined]
                require_vectors(pipeline.nlp.vocab, f"The tok2vec that {name} was trained with uses static vectors")
    if damage := pipeline.damage(config):
        # A sourced component's own layer is pretrained on purpose, and the component is then trained again.
        if pipeline.dependants(config) != {pipeline.component: "sourced"}:
            raise ConfigError(damage)
        emit(RunWarning(damage))
    if kept:
        emit(
            RunWarning(
                f"In train.cfg, each of these keeps a copy of the tok2vec that it was trained with, and so gains "
                f"nothing from this run: {list_dependants(kept)}.\n{adapting_advice(config, kept)}"
            )
        )
    return pipeline


def _replace_listeners(config: Config, settings: Settings, pipeline: Pipeline) -> dict[str, str]:
    """Have spaCy give each sourced listener its own copy of its source's tok2vec. Returns those dependants."""
    replaced = {}
    for name, kind in pipeline.dependants(settings.config).items():
        # A pipeline run has trained its tok2vec for them. Only a frozen one can't follow it through `spacy train`.
        is_at_risk = settings.run.task != "pipeline" or kind == "frozen"
        if is_at_risk and name != pipeline.component and "source" in (block := config["components"][name]):
            calls = function_calls(pipeline.nlp.get_pipe_config(name).get("model"), "model")
            block["replace_listeners"] = [
                where for where, call in calls if "Listener" in call.get("@architectures", "")
            ]
            replaced[name] = kind
    return replaced


def _without_run(settings: Settings) -> Config:
    config = settings.written.copy()
    inline_references(config, settings.config, ["run", "pretraining"])
    config.pop("run", None)
    return config


def _path_variables(config: Config) -> set[str]:
    return set(re.findall(r"\$\{paths[.:]([^.}]+)", str(config)))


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

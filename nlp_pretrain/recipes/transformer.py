"""The configs of a run that continues a transformer's pretraining."""

import os
import re
from pathlib import Path

from thinc.api import Config

from ..config.handoff import transformer_names
from ..config.load import load_training_settings
from ..config.tree import Section, assign, inline_references, lookup
from ..config.upgrade import OUR_READER
from ..engines.masked_lm import needs_extra
from ..errors import ConfigError, MissingExtra
from ..events import Emit, RunWarning
from .components import requested_factories, stock_component
from .options import InitOptions
from .rendering import literal, sections_text, transformer_pipeline, transformer_recipe
from .tok2vec import DEFAULT_PIPELINE

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@[\w./-]+)?")
# What spacy-transformers' component loads where a config names no model.
_DEFAULT_MODEL = {"@architectures": "spacy-transformers.TransformerModel.v3", "name": "roberta-base"}


def names_model(source: str) -> bool:
    """Whether it is a Hugging Face model's folder, or looks like a name on the hub and not like a config's."""
    if os.path.exists(source):
        return (Path(source) / "config.json").is_file()
    return bool(_HUB_NAME.fullmatch(source)) and not source.lower().endswith((".cfg", ".ini", ".conf"))


def model_config(model: str, options: InitOptions, emit: Emit) -> str:
    """For a new pipeline on this model."""
    kinds = requested_factories(DEFAULT_PIPELINE if options.pipeline is None else options.pipeline)
    pipeline = transformer_pipeline(model, options.lang or "en", list(map(stock_component, kinds)))
    text = transformer_recipe(model, pipeline, options)
    try:
        _check_model(model, emit)
    except ConfigError as error:
        if os.path.exists(model):
            raise
        raise ConfigError(f"--from {model}: there is no such config file or spaCy pipeline.\n{error}") from None
    return text


def user_transformer_config(original: Section, source: str, options: InitOptions, emit: Emit) -> str:
    """All of the config is kept but its `[run]` and `[pretraining]`."""
    if re.search("curated[-_]transformer", str(original["components"])):
        raise ConfigError(
            f"{source} uses spacy-curated-transformers, whose models have no language-model head to train.\n"
            "Give --from the Hugging Face name of its encoder. Then name the result, OUT/transformer, in that "
            "config's encoder_loader and piecer_loader."
        )
    settings, _ = load_training_settings({**original, "pretraining": {"component": ""}}, {}, use_environment=False)
    config = settings.written.copy()
    inline_references(config, settings.config, ["run", "pretraining"])
    for name in ("run", "pretraining"):
        config.pop(name, None)
    names = set(transformer_names(settings.config).values())
    for block in config["components"].values():
        if block.get("factory") == "transformer" and "name" not in block.setdefault("model", {}):
            block["model"] = _DEFAULT_MODEL | block["model"]
            names.add(_DEFAULT_MODEL["name"])
    if len(names) != 1:
        found = f"names several: {', '.join(sorted(names))}" if names else "names none, as where it is sourced"
        raise ConfigError(f"A run trains one transformer, and {source} {found}.\nGive --from the model's own name.")
    (model,) = names
    model = str(Path(model).resolve()) if os.path.isdir(model) else model
    config["paths"]["raw_text"] = literal(lookup(settings.config, "paths.raw_text"))
    assign(config, "corpora.pretrain", {"@readers": OUR_READER, "path": "${paths.raw_text}"})
    text = transformer_recipe(
        model, f"# From here on, it is your config.\n{sections_text(Config(config, is_interpolated=False))}", options
    )
    _check_model(model, emit)
    return text


def _check_model(name: str, emit: Emit) -> None:
    """A config may be written on one machine and run on another, so a missing extra is only a warning."""
    try:
        with needs_extra():
            from ..engines.masked_lm.loading import describe_masked_lm
    except MissingExtra as error:
        emit(RunWarning(str(error)))
    else:
        describe_masked_lm(name)

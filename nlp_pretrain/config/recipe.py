"""The configs that `init` writes: the recommended pretraining settings, for a new pipeline or the user's own."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from thinc.api import Config

from ..errors import ConfigError, suggest
from .components import tok2vec_place
from .load import load_settings, load_training_settings
from .tree import assign, config_text, inline_references, leaves, lookup
from .upgrade import OUR_READER

COMPONENTS = ("tagger", "parser", "ner", "spancat", "textcat")
_TEACHER_TIME_FACTOR = 3


@dataclass(frozen=True)
class Preset:
    width: int
    depth: int
    rows: int
    minutes: int


PRESETS = {
    "small": Preset(width=96, depth=4, rows=5000, minutes=10),
    "medium": Preset(width=160, depth=6, rows=10000, minutes=30),
    "large": Preset(width=256, depth=8, rows=20000, minutes=90),
}


def for_new_pipeline(lang: str, components: Sequence[str], preset_name: str, teacher: str | None) -> str:
    preset = _preset(preset_name)
    # The template always has a tok2vec.
    names = [name for name in dict.fromkeys(components) if name != "tok2vec"]
    for name in names or [""]:
        if name not in COMPONENTS:
            raise ConfigError(
                f"--pipeline: {name!r} is not one of {', '.join(COMPONENTS)}.\n"
                "For others, write a config with `python -m spacy init config`, and give it to --from."
            )
    pipeline = _render("pipeline.cfg.j2", lang=lang, components=names, preset=preset)
    place = {"component": "tok2vec", "layer": "", "corpus": "corpora.pretrain"}
    return _add_recipe(pipeline, place, width=preset.width, minutes=preset.minutes, teacher=teacher)


def for_config(source: str, preset_name: str, teacher: str | None) -> str:
    """The user's config with our `[run]` and `[pretraining]`. Its corpus and its layer to pretrain are kept."""
    minutes = _preset(preset_name).minutes
    settings, original = load_training_settings(source, {}, use_environment=False)
    config = settings.written.copy()
    where = settings.pretraining.corpus
    inline_references(config, settings.config, ["run", "pretraining"])
    config.pop("run", None)
    del config["pretraining"]
    # The labelled corpora must keep their paths.
    if is_labelled := where in (config["training"]["train_corpus"], config["training"]["dev_corpus"]):
        where = "corpora.pretrain"
    if is_labelled or not original.get("pretraining"):
        assign(config, where, {"@readers": OUR_READER, "path": None})
    if "path" in (reader := lookup(config, where)):
        config["paths"]["raw_text"] = lookup(settings.config, f"{where}.path")
        reader["path"] = "${paths.raw_text}"
    place = {name: getattr(settings.pretraining, name) for name in ("component", "layer")} | {"corpus": where}
    if place["component"] not in config["components"]:
        place |= tok2vec_place(config)
    sizes = leaves(settings.config["components"][place["component"]])
    widths = [value for name, value in sizes if name.endswith(".width") and isinstance(value, int)]
    pipeline = f"# From here on, it is your config.\n{config_text(config)}"
    width = max(widths, default=PRESETS["small"].width)
    return _add_recipe(pipeline, place, width=width, minutes=minutes, teacher=teacher)


def _add_recipe(pipeline: str, place: dict[str, str], *, width: int, minutes: int, teacher: str | None) -> str:
    """A validated config's text. `place` has `[pretraining]`'s `component`, `layer` and `corpus`."""
    if teacher is not None and not teacher.strip():
        raise ConfigError("--teacher needs a model's name or folder, such as google-bert/bert-base-cased.")
    if teacher and os.path.isdir(teacher):
        teacher = str(Path(teacher).resolve())
    # The learning rate was tuned at width 96. Above that, it scales with 1 / sqrt(width). A high rate also leaves
    # large weights, which later training moves less. Scaling the weights up afterwards helps only some objectives.
    peak = float(f"{0.01 * min(1, 96 / width) ** 0.5:.2g}")
    minutes *= _TEACHER_TIME_FACTOR if teacher else 1
    text = _render("recipe.cfg.j2", pipeline=pipeline.strip(), peak=peak, minutes=minutes, teacher=teacher, **place)
    load_settings(Config().from_str(text, interpolate=False), {}, use_environment=False)
    return text


def _preset(name: str) -> Preset:
    if name not in PRESETS:
        raise ConfigError(f"--preset {name}: there is no such preset. {suggest(name, PRESETS)}")
    return PRESETS[name]


def _render(template: str, **values: Any) -> str:
    loader = PackageLoader(__package__, "templates")
    environment = Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined)
    # A bare dollar sign would start a variable.
    environment.filters["quoted"] = lambda value: json.dumps(value, ensure_ascii=False).replace("$", "\\u0024")
    return environment.get_template(template).render(**values)

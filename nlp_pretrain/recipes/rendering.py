"""A config's text: the recipe's `[run]` and `[pretraining]`, and then a pipeline."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from jinja2 import Environment, PackageLoader, StrictUndefined
from thinc.api import Config

from ..config.components import bag_of_words_length
from ..config.load import load_settings
from ..config.tree import config_text, leaves
from .components import Component
from .options import PRESETS, InitOptions

Task = Literal["tok2vec", "pipeline"]
_TEACHER_TIME_FACTORS = {"tok2vec": 3, "pipeline": 2}
# A bare dollar sign would start a variable.
_ESCAPED_DOLLAR = "\\u0024"
# No path or name has a null character, so it can stand for a dollar sign while a Config is written.
_DOLLAR_MARK = "\0"


def new_pipeline(
    task: Task, lang: str, components: Sequence[Component], options: InitOptions, segmenter: str | None = None
) -> str:
    """The whole config for components that share a new tok2vec."""
    paths = {"train": options.train_setting, "dev": options.dev} if task == "pipeline" else {}
    values = {"lang": lang, "components": components, "preset": options.size, "paths": paths, "segmenter": segmenter}
    values["vectors"] = options.has_vectors
    pipeline = _render("pipeline.cfg.j2", task=task, listens=True, **values)
    place = {"component": "tok2vec", "layer": "", "corpus": "corpora.pretrain"}
    return add_recipe(task, pipeline, place, options.size.width, options)


def standalone_component(component: Component) -> str:
    """The sections of a component that has its own tok2vec."""
    return _render("component.cfg.j2", task="pipeline", listens=False, vectors=False, component=component)


def add_recipe(task: Task, pipeline: str, place: Mapping[str, str], width: int, options: InitOptions) -> str:
    """A validated config's text. `place` has `[pretraining]`'s `component`, `layer` and `corpus`."""
    # The learning rate was tuned at width 96. Above that, it scales with 1 / sqrt(width). A high rate also leaves
    # large weights, which later training moves less. Scaling the weights up afterwards helps only some objectives.
    peak = float(f"{0.01 * min(1, 96 / width) ** 0.5:.2g}")
    minutes = options.size.minutes * (_TEACHER_TIME_FACTORS[task] if options.teacher else 1)
    values = {"peak": peak, "minutes": minutes, "teacher": options.teacher, "reading": options.reading}
    values["vectors"] = options.vectors if options.has_vectors else None
    text = _render("recipe.cfg.j2", task=task, pipeline=pipeline.strip(), **values, **place)
    load_settings(Config().from_str(text, interpolate=False), {}, use_environment=False)
    return text


def transformer_pipeline(model: str, lang: str, components: Sequence[Component]) -> str:
    return _render(
        "transformer_pipeline.cfg.j2", task="transformer", vectors=False, model=model, lang=lang, components=components
    )


def transformer_recipe(model: str, pipeline: str, options: InitOptions) -> str:
    """A validated config's text."""
    values = {"model": model, "minutes": 3 * options.size.minutes, "reading": options.reading}
    text = _render("transformer.cfg.j2", pipeline=pipeline.strip(), **values)
    load_settings(Config().from_str(text, interpolate=False), {}, use_environment=False)
    return text


def width_of(component: Mapping[str, Any]) -> int:
    widths = [value for name, value in leaves(component) if name.endswith(".width") and isinstance(value, int)]
    return max(widths, default=PRESETS["small"].width)


def literal(path: str | list[str] | None) -> Any:
    """A value for a Config, which `sections_text` writes so that no part of it is taken for a variable."""
    if isinstance(path, list):
        return list(map(literal, path))
    return path and path.replace("$", _DOLLAR_MARK)


def sections_text(config: Config) -> str:
    return config_text(config).replace(json.dumps(_DOLLAR_MARK)[1:-1], _ESCAPED_DOLLAR)


def _render(template: str, **values: Any) -> str:
    loader = PackageLoader(__package__, "templates")
    environment = Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined)
    environment.filters["quoted"] = lambda value: json.dumps(value, ensure_ascii=False).replace("$", _ESCAPED_DOLLAR)
    environment.filters["bag_of_words_length"] = bag_of_words_length
    return environment.get_template(template).render(**values)

"""The config of `--from`, with our `[run]` and `[pretraining]` in place of its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from thinc.api import Config

from ..config.components import tok2vec_place, vector_switches
from ..config.load import ConfigSource, load_training_settings
from ..config.tree import Section, assign, inline_references, lookup
from ..config.upgrade import OUR_READER
from ..errors import ConfigError
from .options import InitOptions
from .rendering import Task, add_recipe, sections_text, width_of

_TRANSFORMER_FACTORIES = ("transformer", "curated_transformer")


@dataclass(frozen=True)
class UserConfig:
    # What is kept, with its variables. It may be changed before `text` is called.
    written: Config
    interpolated: Config
    # `[pretraining]`'s `component`, `layer` and `corpus`.
    place: dict[str, str]

    def text(self, task: Task, options: InitOptions) -> str:
        if options.has_vectors:
            if not (switches := vector_switches(self.written)):
                raise ConfigError("--vectors: no layer in the config has a setting for static vectors.")
            for block, key in switches:
                block[key] = True
            self.written["paths"]["vectors"], self.written["initialize"]["vectors"] = None, "${paths.vectors}"
        pipeline = f"# From here on, it is your config.\n{sections_text(self.written)}"
        width = width_of(self.interpolated["components"][self.place["component"]])
        return add_recipe(task, pipeline, self.place, width, options)


def load_user_config(source: ConfigSource, task: Task) -> UserConfig:
    """Its corpus and its layer to pretrain are kept."""
    # No component is chosen or checked until the kind of pipeline is known.
    _, original = load_training_settings(source, {"pretraining.component": ""}, use_environment=False)
    if task == "pipeline":
        refuse_transformer(original, str(source))
    parsed = original if original.get("pretraining") else {**original, "pretraining": find_place(original, task)}
    settings, _ = load_training_settings(parsed, {}, use_environment=False)
    config = settings.written.copy()
    where = settings.pretraining.corpus
    inline_references(config, settings.config, ["run", "pretraining"])
    config.pop("run", None)
    del config["pretraining"]
    # The labelled corpora must keep their paths.
    if is_labelled := where in (settings.config["training"][f"{name}_corpus"] for name in ("train", "dev")):
        where = "corpora.pretrain"
    if is_labelled or not original.get("pretraining"):
        assign(config, where, {"@readers": OUR_READER, "path": None})
    if "path" in (reader := lookup(config, where)):
        config["paths"]["raw_text"] = lookup(settings.config, f"{where}.path")
        reader["path"] = "${paths.raw_text}"
    place = {name: getattr(settings.pretraining, name) for name in ("component", "layer")} | {"corpus": where}
    if place["component"] not in config["components"]:
        place |= find_place(config, task)
    return UserConfig(config, settings.config, place)


def find_place(config: Mapping[str, Any], task: Task) -> Section:
    """The layer to pretrain or, in a pipeline run with no tok2vec, its bag-of-words classifier."""
    try:
        return tok2vec_place(config)
    except ConfigError:
        classifiers = [name for name, factory in _factories(config).items() if factory.startswith("textcat")]
        if not classifiers:
            raise
    if task == "pipeline":
        return {"component": classifiers[0], "layer": ""}
    raise ConfigError(
        f"The config has no tok2vec to pretrain: its {classifiers[0]} is a bag of words.\n"
        "Add --train LABELS to this command, and the run trains the classifier itself."
    )


def has_transformer(config: Mapping[str, Any]) -> bool:
    has_factory = bool(set(_factories(config).values()) & set(_TRANSFORMER_FACTORIES))
    return has_factory or "-transformers." in str(config.get("components"))


def refuse_transformer(config: Mapping[str, Any], source: str, *, is_trained: bool = False) -> None:
    if has_transformer(config):
        teacher = "it" if is_trained else "its transformer's name"
        raise ConfigError(
            f"{source} has a transformer, and a pipeline run trains only small networks.\n"
            f"For a fast pipeline that learns from it, leave --from out and give {teacher} to --teacher.\n"
            "To train the transformer itself on your labels, use python -m spacy train."
        )


def _factories(config: Mapping[str, Any]) -> dict[str, str]:
    blocks = lookup(config, "components") or {}
    return {name: str(block.get("factory")) for name, block in blocks.items() if isinstance(block, dict)}

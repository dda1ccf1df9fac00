"""`check`: whether a weights file loads into a config's pipeline, and whether `spacy train` would use it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..config.functions import import_code
from ..config.handoff import VECTORS
from ..config.load import ConfigSource, Settings, load_training_settings
from ..config.pipeline import Pipeline, build_pipeline
from ..config.schema import PretrainingSettings
from ..config.tree import lookup
from ..engines.device import use_device
from ..tasks.tok2vec.weights import load_weights, read_weights

# We give these defaults, and `spacy train` doesn't.
_REQUIRED_BY_SPACY = [
    "training.seed",
    "training.gpu_allocator",
    *(f"pretraining.{key}" for key in PretrainingSettings.model_fields),
]


@dataclass(frozen=True, kw_only=True)
class Compatibility:
    # The config's section for the layer that the weights load into.
    section: str
    warnings: list[str]


def check(
    weights: Path, config: ConfigSource, overrides: Mapping[str, Any], code_paths: Sequence[Path] = ()
) -> Compatibility:
    """Raises `InputError` if the weights don't load."""
    for path in code_paths:
        import_code(path)
    content = read_weights(weights)
    settings, original = load_training_settings(config, overrides)
    if settings.has_own_vectors:
        settings = settings.with_vectors(weights.with_name(VECTORS))
    with use_device(-1, None):
        pipeline = build_pipeline(settings)
        load_weights(pipeline, content, str(weights))
    return Compatibility(section=pipeline.section, warnings=list(_warnings(weights, settings, original, pipeline)))


def _warnings(weights: Path, settings: Settings, original: Mapping[str, Any], pipeline: Pipeline) -> Iterator[str]:
    """The reasons why `spacy train` would fail or ignore the weights. `original` has none of our defaults."""
    place = f'component = "{pipeline.component}" and layer = "{pipeline.layer}"'
    named = lookup(settings.config, "initialize.init_tok2vec")
    if pipeline.unused_warning:
        yield pipeline.unused_warning
    if warning := pipeline.damage(settings.config):
        yield warning
    if not original.get("pretraining"):
        yield (
            "spacy train would ignore these weights in silence, since the config's [pretraining] block is empty.\n"
            f"Use the run's train.cfg, or add the block with `spacy init fill-config --pretraining` and set {place}."
        )
    elif missing := [name for name in _REQUIRED_BY_SPACY if not _has_setting(original, name)]:
        yield f"spacy train can't read this config, which leaves out {missing[0]}. Use the run's train.cfg."
        return
    elif (settings.pretraining.component, settings.pretraining.layer) != (pipeline.component, pipeline.layer):
        yield f"spacy train would load these weights into another layer, and fail. In [pretraining], set {place}."
    if not named or Path(named).resolve() != weights.resolve():
        is_variable = "paths" in str(lookup(settings.written, "initialize.init_tok2vec"))
        option = "--paths.init_tok2vec" if is_variable else "--initialize.init_tok2vec"
        now = f"names {named}" if named else "is not set"
        yield f"spacy train would ignore these weights, since initialize.init_tok2vec {now}. Add {option} {weights}"


def _has_setting(config: Mapping[str, Any], dotted: str) -> bool:
    section, _, key = dotted.partition(".")
    return key in config.get(section, {})

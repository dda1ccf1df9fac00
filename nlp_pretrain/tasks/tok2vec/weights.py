"""Loading a tok2vec weights file. It is checked first, because Thinc checks little and can fail half way."""

from pathlib import Path

import srsly

from ...config.pipeline import Pipeline
from ...config.tree import lookup
from ...errors import InputError, bullets
from .mismatch import layer_mismatches, setting_mismatches, tensors


def read_weights(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Can't read the weights file {path}: {error.strerror}.") from None


def load_weights(pipeline: Pipeline, content: bytes, name: str) -> None:
    """Load a file's content into the pipeline, if it matches the model and is finite. `name` is for messages."""
    try:
        saved = srsly.msgpack_loads(content)
        built = pipeline.saved.to_dict()
        mismatch = next(layer_mismatches(saved, built), None)
        block = lookup(pipeline.nlp.config, pipeline.section) or {}
        settings = list(setting_mismatches(saved, built, block, pipeline.section)) if mismatch else []
        is_finite = all(abs(array).max(initial=0) < float("inf") for array in tensors(saved).values())
    except (ValueError, TypeError, KeyError, IndexError, AttributeError, StopIteration):
        raise InputError(f"{name} is not a tok2vec weights file, or is damaged.") from None
    if mismatch:
        raise InputError(
            f"The weights in {name} don't fit the config's model: {mismatch}.{bullets(settings, shown=len(settings))}\n"
            "Use the config that they were trained with."
        )
    if not is_finite:
        raise InputError(f"The weights in {name} are not finite: that run diverged. Use an earlier file.")
    try:
        pipeline.saved.from_dict(saved)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"The weights in {name} don't fit the config's model: {error}") from None

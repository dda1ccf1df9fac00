"""The section of `train.cfg` that says where its weights came from. A trained pipeline's config keeps it."""

import os
from pathlib import Path
from typing import Any

from .load import Settings
from .tree import leaves

ORIGIN_SECTION = "origin"


def weights_origin(settings: Settings, version: str) -> dict[str, Any]:
    """It has no path of this machine: files and folders go by their base names."""
    objective = dict(leaves(settings.objective, "objective"))
    models = [value for name, value in objective.items() if name.endswith(".model")]
    teacher = settings.run.teacher.model or next(iter(models), None)
    values = [value for name, value in leaves(settings.reader, "reader") if name.endswith(".path") and value]
    paths = [path for value in values for path in (value if isinstance(value, list) else [value])]
    origin = {
        "tool": "nlp-pretrain",
        "version": version,
        "task": settings.run.task,
        "objective": [value.removeprefix("nlp_pretrain.") for name, value in objective.items() if "@arch" in name],
        "teacher": teacher and _model_name(teacher),
        "corpus": [_plain(Path(path).name) for path in paths],
        "seed": settings.seed,
    }
    if model := settings.run.transformer.model:
        origin |= {"objective": ["masked language model"], "transformer": _model_name(model)}
    return {key: value for key, value in origin.items() if value is not None}


def _model_name(name: str) -> str:
    return _plain(Path(name).resolve().name if os.path.exists(name) else name)


def _plain(name: str) -> str:
    """A dollar sign would start a variable."""
    return name.replace("$", "_")

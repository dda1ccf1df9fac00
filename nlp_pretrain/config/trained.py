"""Trained spaCy pipelines that a config or an option names."""

import os
from pathlib import Path
from typing import Any

import spacy
from spacy.language import Language
from spacy.util import get_installed_models, get_model_meta, get_package_path, is_package

from ..errors import ConfigError, brief
from ..utils.files import digest, file_digest

# A model's `name`, `revision`, `digest` and `license`, for `meta.json`.
Origin = dict[str, str | None]


def is_trained_pipeline(name: str) -> bool:
    """Whether it is an installed pipeline package, or a folder that `nlp.to_disk` wrote."""
    if os.path.isdir(name):
        return all((Path(name) / file).is_file() for file in ("config.cfg", "meta.json"))
    return name in get_installed_models()


def load_trained_pipeline(name: str, **options: Any) -> Language:
    if not is_trained_pipeline(name) and is_trained_pipeline(inner := os.path.join(name, "pipeline")):  # noqa: PTH118
        raise ConfigError(f"{name} is a run's folder. Its pipeline is {inner}.")
    try:
        return spacy.load(name, **options)
    # It runs the pipeline's own factories, which can fail in any way.
    except Exception as error:
        raise ConfigError(
            f"The pipeline {name} can't be loaded: {brief(error, 300)}\n"
            "Install the packages that it needs, or name its code with --code-path."
        ) from error


def pipeline_origin(name: str) -> Origin:
    """What identifies a trained pipeline's package or folder, with no path of this machine."""
    folder = get_package_path(name) if is_package(name) else Path(name)
    meta = get_model_meta(folder)
    files = sorted(path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {
        "name": name if is_package(name) else folder.resolve().name,
        "revision": meta.get("version"),
        "digest": digest([(path.relative_to(folder).as_posix(), file_digest(path)) for path in files]),
        "license": meta.get("license") or None,
    }

"""Trained spaCy pipelines, and other models, that a config or an option names."""

import os
import re
from pathlib import Path
from typing import Any

import spacy
from spacy.language import Language
from spacy.util import get_installed_models, get_model_meta, get_package_path, is_package

from ..errors import ConfigError, brief
from ..utils.files import digest, file_digest

# A model's `name`, `revision`, `digest` and `license`, for `meta.json`.
Origin = dict[str, str | None]
CHAT_PREFIX = "openai:"
# The folders that `spacy train` and a run write a pipeline to.
_RESULTS = ("model-best", "pipeline", "model-last")
_PACKAGE_NAME = re.compile(r"[a-z]{2,3}_(core|dep|ent|sent)_[a-z]+_(sm|md|lg|trf)")


def is_chat_model(name: str) -> bool:
    return name.startswith(CHAT_PREFIX)


def is_trained_pipeline(name: str) -> bool:
    """Whether it is an installed pipeline package, or a folder that `nlp.to_disk` wrote."""
    if os.path.isdir(name):
        return all((Path(name) / file).is_file() for file in ("config.cfg", "meta.json"))
    return name in get_installed_models()


def refuse_near_pipeline(name: str, subject: str) -> None:
    """Refuse a name that is no trained pipeline, but looks like one or holds one."""
    if _PACKAGE_NAME.fullmatch(name) and not os.path.exists(name):
        raise ConfigError(f"{subject}: it is not installed. Run: python -m spacy download {name}")
    if Path(name).name in _RESULTS and not os.path.exists(name):
        raise ConfigError(
            f"{subject}: there is no such folder. Check the path. A run that was stopped early has not written it yet, "
            "and one that only pretrains leaves that to spacy train."
        )
    for inner in _RESULTS:
        if os.path.isdir(name) and is_trained_pipeline(str(folder := Path(name) / inner)):
            raise ConfigError(f"{subject}: the trained pipeline is the folder inside it. Give {folder}.")


def load_trained_pipeline(name: str, **options: Any) -> Language:
    if not is_trained_pipeline(name):
        refuse_near_pipeline(name, name)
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

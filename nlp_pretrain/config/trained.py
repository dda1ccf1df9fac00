"""Trained spaCy pipelines that a config or an option names."""

import os
from pathlib import Path

import spacy
from spacy.language import Language
from spacy.util import get_installed_models

from ..errors import ConfigError, brief


def is_trained_pipeline(name: str) -> bool:
    """Whether it is an installed pipeline package, or a folder that `nlp.to_disk` wrote."""
    if os.path.isdir(name):
        return all((Path(name) / file).is_file() for file in ("config.cfg", "meta.json"))
    return name in get_installed_models()


def load_trained_pipeline(name: str) -> Language:
    try:
        return spacy.load(name)
    # It runs the pipeline's own factories, which can fail in any way.
    except Exception as error:
        raise ConfigError(
            f"The pipeline {name} can't be loaded: {brief(error, 300)}\n"
            "Install the packages that it needs, or name its code with --code-path."
        ) from error

"""The files, folders and installed pipelines that `init`'s options name."""

import glob
import os
from pathlib import Path

from spacy.util import get_package_path, load_config

from ..config.functions import config_errors
from ..config.trained import is_trained_pipeline, refuse_near_pipeline
from ..config.tree import Section


def absolute(path: str) -> str:
    """So that the config works from any folder. Links are kept, since a file's name may give its form."""
    path = os.path.expanduser(path)
    is_glob = not os.path.exists(path) and glob.escape(path) != path
    return os.path.normpath(Path(glob.escape(str(Path.cwd())) if is_glob else Path.cwd()) / path)


def is_same_path(first: str, second: str) -> bool:
    first, second = absolute(first), absolute(second)
    return first == second or (os.path.exists(first) and os.path.exists(second) and Path(first).samefile(second))


def names_pipeline(option: str, name: str) -> bool:
    """Whether it is a trained spaCy pipeline. What looks like one, but is not at hand, is refused."""
    if os.path.exists(name) and not os.path.isdir(name):
        return False
    if is_trained_pipeline(name):
        return True
    refuse_near_pipeline(name, f"{option} {name}")
    return False


def trained_config(name: str) -> Section:
    """A trained pipeline's config, read without loading its components."""
    with config_errors(f"The pipeline {name}", "can't be read"):
        folder = Path(name) if os.path.isdir(name) else get_package_path(name)
        paths = [*folder.glob("config.cfg"), *sorted(folder.glob("*/config.cfg"))]
        return dict(load_config(paths[0], interpolate=True)) if paths else {}

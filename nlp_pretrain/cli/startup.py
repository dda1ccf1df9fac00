"""Importing spaCy quickly. This changes the whole process, so only the command does it, and never `pretrain()`."""

import atexit
import gc
import os
import re
import sys
from contextlib import suppress
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path

from ..utils.encoding import detect_encoding
from ..utils.imports import torch_hidden

# Settings that may make Thinc use torch: its layers, its allocator, and other pipelines, whose configs we don't see.
_TORCH_WORDS = r"torch|teacher|transformer|workers|base_model"
_TORCH_OVERRIDE = re.compile(rf"{_TORCH_WORDS}|\.source|\.vectors", re.IGNORECASE)
_TORCH_SETTING = re.compile(
    rf"{_TORCH_WORDS}|\bsource\W*[=:]|(?<![\w@])vectors\W*?[=:](?!\s*(null|\$\{{paths[.:]vectors}}|\{{\W*@vectors))",
    re.IGNORECASE,
)
_KNOWN_PLUGINS = ("nlp_pretrain", "spacy", "spacy_legacy", "spacy_loggers", "srsly", "thinc")


def import_spacy(config: str | Path | None, overrides: list[str], may_use_torch: bool) -> None:
    """Import spaCy, without torch if the run can't need it. Importing torch takes longer than everything else."""
    can_hide_torch = not (may_use_torch or "torch" in sys.modules or may_need_torch(config, overrides))
    # Imports create many objects and no garbage. The collector would scan them repeatedly, and once more at exit.
    gc.disable()
    if can_hide_torch:
        with torch_hidden():
            import_module("thinc.api")
        # Skips the collection at exit. No user code is loaded, so no object relies on it to close a file.
        atexit.register(gc.freeze)
    import_module("spacy")
    gc.freeze()
    gc.enable()


def may_need_torch(config: str | Path | None, overrides: list[str]) -> bool:
    """True in any doubt. It searches the config's text, because parsing a config imports Thinc."""
    words = " ".join([*overrides, os.environ.get("SPACY_CONFIG_OVERRIDES", "")])
    is_distributed = "WORLD_SIZE" in os.environ
    if is_distributed or _TORCH_OVERRIDE.search(words):
        return True
    return bool(config and _config_may_need_torch(config)) or _has_plugins()


def _config_may_need_torch(config: str | Path) -> bool:
    with suppress(OSError, ValueError):
        # A pipe can be read only once.
        if config != "-" and (path := Path(config)).is_file() and path.stat().st_size < 1 << 20:
            content = path.read_bytes()
            return bool(_TORCH_SETTING.search(content.decode(detect_encoding(content))))
    return True


def _has_plugins() -> bool:
    """Whether a package such as spacy-transformers is installed, which spaCy imports whatever the config names."""
    points = entry_points()
    groups = [group for group in points.groups if group.startswith(("spacy_", "thinc_")) and group != "spacy_models"]
    modules = (point.module for group in groups for point in points.select(group=group))
    return any(module.partition(".")[0] not in _KNOWN_PLUGINS for module in modules)

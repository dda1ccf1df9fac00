"""Importing spaCy quickly. This changes the whole process, so only the command does it, and never `pretrain()`."""

import atexit
import configparser
import gc
import os
import sys
from contextlib import suppress
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from ..utils.imports import prefer_passive_waiting, torch_hidden

# Of settings that may make Thinc use torch: its layers, its allocator, and other pipelines, whose configs we don't see.
_TORCH_WORDS = ("torch", "teacher", "transformer", "workers", "base_model", "source")
_KNOWN_PLUGINS = ("nlp_pretrain", "spacy", "spacy_legacy", "spacy_loggers", "srsly", "thinc")


def import_spacy(config: str | Path | None, overrides: list[str], may_use_torch: bool) -> None:
    """Import spaCy, without torch if the run can't need it. Importing torch takes longer than everything else.

    A lazy import would gain nothing: Thinc asks torch for its devices and version while it is itself imported.
    """
    prefer_passive_waiting()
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
    """True in any doubt."""
    words = " ".join([*overrides, os.environ.get("SPACY_CONFIG_OVERRIDES", "")])
    is_distributed = "WORLD_SIZE" in os.environ
    if is_distributed or ".vectors" in words or _has_torch_word(words):
        return True
    return bool(config and _config_may_need_torch(config)) or _has_plugins()


def pipeline_may_need_torch(name: str) -> bool:
    """Whether it is a trained pipeline's folder or package, and may have torch layers."""
    package = find_spec(name) if name.isidentifier() and not os.path.isdir(name) else None
    folders = package.submodule_search_locations or () if package else ()
    configs = [Path(name) / "config.cfg", *(each for folder in folders for each in Path(folder).glob("*/config.cfg"))]
    texts = (path.read_text(encoding="utf-8", errors="replace") for path in configs if os.path.isfile(path))  # noqa: PTH113
    return any(word in text.lower() for text in texts for word in ("torch", "transformer"))


def _config_may_need_torch(config: str | Path) -> bool:
    from confection import Config

    from ..config.tree import leaves

    with suppress(OSError, ValueError, TypeError, RecursionError, configparser.Error):
        # A pipe can be read only once.
        if config != "-" and (path := Path(config)).is_file() and path.stat().st_size < 1 << 20:
            settings = dict(leaves(Config().from_disk(path, interpolate=False)))
            vectors = (value for name, value in settings.items() if name.endswith(".vectors"))
            return _has_torch_word(str(settings)) or any(each not in (None, "${paths.vectors}") for each in vectors)
    return True


def _has_torch_word(text: str) -> bool:
    return any(word in text.lower() for word in _TORCH_WORDS)


def _has_plugins() -> bool:
    """Whether a package such as spacy-transformers is installed, which spaCy imports whatever the config names."""
    points = entry_points()
    groups = [group for group in points.groups if group.startswith(("spacy_", "thinc_")) and group != "spacy_models"]
    modules = (point.module for group in groups for point in points.select(group=group))
    return any(module.partition(".")[0] not in _KNOWN_PLUGINS for module in modules)

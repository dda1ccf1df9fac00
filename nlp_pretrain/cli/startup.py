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

# Whatever may lead to Thinc's use of torch: its layers and allocator, and other pipelines, whose configs we don't see.
_SUSPECT_WORDS = r"torch|teacher|workers|base_model"
_SUSPECT_OVERRIDE = re.compile(rf"{_SUSPECT_WORDS}|\.source|\.vectors", re.IGNORECASE)
_SUSPECT_SETTING = re.compile(
    rf"{_SUSPECT_WORDS}|\bsource\W*[=:]|(?<![\w@])vectors\W*?[=:](?!\s*(null|\$\{{paths[.:]vectors}}|\{{\W*@vectors))",
    re.IGNORECASE,
)
_KNOWN_PLUGINS = ("nlp_pretrain", "spacy", "spacy_legacy", "spacy_loggers", "srsly", "thinc")


def import_spacy(config: str | Path | None, overrides: list[str], may_use_torch: bool) -> None:
    """Thinc imports torch wherever it is installed, which takes longer than all else. Here it does so only in doubt."""
    is_all_stock = not (may_use_torch or "torch" in sys.modules or may_need_torch(config, overrides))
    # Imports make many objects and no garbage. Collections would go over them again and again, and once more at exit.
    gc.disable()
    if is_all_stock:
        sys.modules["torch"] = None  # type: ignore[assignment]
        import_module("thinc.api")
        del sys.modules["torch"]
        # No user's object is waiting for that last collection to close its file.
        atexit.register(gc.freeze)
    import_module("spacy")
    gc.freeze()
    gc.enable()


def may_need_torch(config: str | Path | None, overrides: list[str]) -> bool:
    """It must judge by the config's text, since loading a config imports Thinc."""
    words = " ".join([*overrides, os.environ.get("SPACY_CONFIG_OVERRIDES", "")])
    is_launched = "WORLD_SIZE" in os.environ
    return bool(is_launched or _SUSPECT_OVERRIDE.search(words) or (config and _is_suspect(config)) or _has_plugins())


def _is_suspect(config: str | Path) -> bool:
    with suppress(OSError, ValueError):
        # A pipe can be read only once.
        if config != "-" and (path := Path(config)).is_file() and path.stat().st_size < 1 << 20:
            text = path.read_text("utf-8")
            return "\0" in text or bool(_SUSPECT_SETTING.search(text))
    return True


def _has_plugins() -> bool:
    """Such as spacy-transformers, which spaCy imports whatever the config names."""
    points = entry_points()
    groups = [group for group in points.groups if group.startswith(("spacy_", "thinc_")) and group != "spacy_models"]
    modules = (point.module for group in groups for point in points.select(group=group))
    return any(module.partition(".")[0] not in _KNOWN_PLUGINS for module in modules)

"""Train a spaCy pipeline, its tok2vec layer or its transformer on raw text.

The names in `__all__` are the public Python interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import ConfigError, InputError, Interrupted, PretrainError
from .utils.imports import prefer_passive_waiting

if TYPE_CHECKING:
    from .api import apply, check, convert, evaluate, init, load, pretrain, report, suggest

__version__ = "0.3.0"
__all__ = [
    "ConfigError",
    "InputError",
    "Interrupted",
    "PretrainError",
    "__version__",
    "apply",
    "check",
    "convert",
    "evaluate",
    "init",
    "load",
    "pretrain",
    "report",
    "suggest",
]


def __getattr__(name: str) -> Any:
    # spaCy takes a second to import, which `--help` and `--version` should not pay.
    if name in __all__:
        prefer_passive_waiting()
        return getattr(import_module(".api", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

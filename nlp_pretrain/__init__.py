"""Pretrain a spaCy pipeline's tok2vec layer on raw text.

The names in `__all__` are the public Python interface. Every submodule is private.
"""

from typing import TYPE_CHECKING, Any

from .errors import ConfigError, InputError, Interrupted, PretrainError

if TYPE_CHECKING:
    from .api import pretrain

__version__ = "0.1.0"
__all__ = ["ConfigError", "InputError", "Interrupted", "PretrainError", "__version__", "pretrain"]


def __getattr__(name: str) -> Any:
    # spaCy takes a second to import, which `--help` and `--version` should not pay.
    if name == "pretrain":
        from .api import pretrain

        return pretrain
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

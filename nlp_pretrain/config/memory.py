"""Refusing settings that need more memory than the machine has, before it is allocated.

The estimates are on the low side, so that no run is refused that would have fitted.
"""

import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from thinc.api import Model

from ..errors import ConfigError, brief
from ..utils.files import format_size
from ..utils.processes import memory_limit
from .load import Settings
from .tree import leaves

# The value, its gradient and Adam's moments, in fp32. The spike guard's snapshot and a saved copy double that.
_BYTES_PER_PARAMETER = 16
# Thinc's objects for one layer of an encoder.
_BYTES_PER_LAYER = 20_000
# A batch's arrays, while it waits for its turn in a step.
_BYTES_PER_WAITING_WORD = 20
# The fused engine's activations, as a share of Thinc's.
_FUSED_SHARE = 0.45
# The settings that size a model, with usual values. The one furthest above its own is named.
_USUAL = {
    "rows": 5000,
    "embed_size": 2000,
    "length": 262_144,
    "width": 96,
    "hidden_width": 64,
    "hidden_size": 300,
    "depth": 4,
    "maxout_pieces": 3,
    "window_size": 1,
    "n_characters": 4,
    "n_words": 20_000,
    "n_endings": 128,
    "nM": 64,
    "nC": 8,
    "nO": 96,
}


def check_settings(settings: Settings) -> None:
    """Before any layer is built, which for a great depth would never end."""
    needs = [
        (value * (_BYTES_PER_LAYER if name.endswith(".depth") else 4), f"{name} = {value:,}")
        for name, value in _size_settings(settings)
        if not name.endswith((".n_words", ".n_endings"))
    ]
    if needs:
        _require(*max(needs))
    # Any smaller number means at most a whole epoch in a step.
    if (accumulate := settings.run.accumulate) * settings.run.workers > sys.maxsize:
        _require(accumulate * _BYTES_PER_WAITING_WORD, f"run.accumulate = {accumulate:.3g}")


def check_models(models: Iterable[Model], settings: Settings) -> None:
    """Before they are initialised. A dimension that is not known yet counts as 1."""
    nodes = {id(node): node for model in models for node in model.walk() if _has_matrix(node)}
    size = sum(math.prod(node.maybe_get_dim(name) or 1 for name in node.dim_names) for node in nodes.values())
    copies = 2 if settings.run.spike_factor else 1
    _require(size * copies * _BYTES_PER_PARAMETER, f"With {_largest_setting(settings)}, the model")


def check_batch(models: Iterable[Model], words: int, setting: str, *, is_fused: bool) -> None:
    """The activations that the backward pass needs: each layer's input and output, its pieces and their gradient."""
    nodes = {id(node): node for model in models for node in model.walk() if "W" in node.param_names}
    floats = 0
    for node in nodes.values():
        n_in, n_out, pieces = (_dimension(node, name) for name in ("nI", "nO", "nP"))
        floats += n_in + n_out + 2 * n_out * pieces
    needed = 4 * floats * words * (_FUSED_SHARE if is_fused else 1)
    _require(needed, f"With this {setting} and model, a batch of {words:,} words")


def check_step(words: int, settings: Settings) -> None:
    _require(words * _BYTES_PER_WAITING_WORD, f"With run.accumulate = {settings.run.accumulate:,}, a step")


@contextmanager
def memory_errors(settings: Settings) -> Iterator[None]:
    """For an allocation that no estimate foresaw."""
    try:
        yield
    except (MemoryError, OverflowError, ValueError) as error:
        # NumPy's words for a shape that is beyond any address space.
        if not isinstance(error, MemoryError) and not any(
            words in str(error) for words in ("array is too big", "Maximum allowed dimension", "too large to convert")
        ):
            raise
        raise ConfigError(
            f"The run needs more memory than it can get ({brief(error, 150)}).\n"
            f"Make the batches smaller, or the model, which has {_largest_setting(settings)}."
        ) from None


def _require(needed: float, subject: str) -> None:
    if needed > (limit := memory_limit()):
        raise ConfigError(
            f"{subject} needs at least {format_size(needed)} of memory, and there is {format_size(limit)}.\n"
            "Lower that setting."
        )


def _has_matrix(node: Model) -> bool:
    return "W" in node.param_names or "E" in node.param_names


def _dimension(node: Model, name: str) -> int:
    return (node.maybe_get_dim(name) or 0) if name in node.dim_names else 0


def _largest_setting(settings: Settings) -> str:
    found = max(_size_settings(settings), key=lambda item: item[1] / _USUAL[item[0].rpartition(".")[2]], default=None)
    return f"{found[0]} = {found[1]:,}" if found else "[components]"


def _size_settings(settings: Settings) -> Iterator[tuple[str, int]]:
    sections = {"components": settings.config.get("components", {}), "pretraining.objective": settings.objective}
    for name, value in leaves(sections):
        if name.rpartition(".")[2] in _USUAL:
            values = value if isinstance(value, list) else [value]
            yield from ((name, each) for each in values if isinstance(each, int))

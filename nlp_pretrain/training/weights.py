"""Loading a weights file, but only if it fits. Thinc checks little, and can fail half loaded."""

from collections.abc import Iterator
from typing import Any

import srsly
from thinc.api import Model

from ..engines.parameters import layer_names
from ..errors import InputError

# A file's own values for these would replace the config's in silence.
_DEFINING_ATTRIBUTES = ("columns", "window_size", "pad")


def load_weights(model: Model, content: bytes, name: str) -> None:
    try:
        saved = srsly.msgpack_loads(content)
        mismatch = next(_mismatches(saved, model.to_dict()), None)
        is_finite = all(abs(array).max(initial=0) < float("inf") for array in _tensors(saved).values())
    except (ValueError, TypeError, KeyError, IndexError, AttributeError, StopIteration):
        raise InputError(f"{name} is not a tok2vec weights file, or is damaged.") from None
    if mismatch:
        raise InputError(
            f"The weights in {name} don't fit the config's model: {mismatch}.\n"
            "Use the config that they were trained with."
        )
    if not is_finite:
        raise InputError(f"The weights in {name} are not finite: that run diverged. Use an earlier file.")
    try:
        model.from_dict(saved)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"The weights in {name} don't fit the config's model: {error}") from None


def _mismatches(saved: dict[str, Any], built: dict[str, Any]) -> Iterator[str]:
    in_file, in_config = _tensors(saved), _tensors(built)
    for name in {**in_config, **in_file}:
        shapes = [tensors[name].shape if name in tensors else "absent" for tensors in (in_file, in_config)]
        if shapes[0] != shapes[1]:
            yield f"layer {name} is {shapes[0]} in the file and {shapes[1]} in the config"
    if len(saved["nodes"]) != len(built["nodes"]):
        yield f"the file has {len(saved['nodes'])} layers and the config {len(built['nodes'])}"
    for name, *attrs in zip(_names(built), saved["attrs"], built["attrs"], strict=True):
        for key in _DEFINING_ATTRIBUTES:
            values = [srsly.msgpack_loads(each[key]) if key in each else None for each in attrs]
            if values[0] != values[1]:
                yield f"layer {name[:60]} has {key} {values[0]} in the file and {values[1]} in the config"


def _names(model: dict[str, Any]) -> Iterator[str]:
    return layer_names(node["name"] for node in model["nodes"])


def _tensors(model: dict[str, Any]) -> dict[str, Any]:
    layers = zip(_names(model), model["params"], strict=True)
    return {f"{name}.{key}": array for name, params in layers for key, array in params.items() if array is not None}

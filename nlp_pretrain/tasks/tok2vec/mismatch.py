"""How a weights file differs from a config's model, in terms of the config's settings."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import srsly
from numpy.typing import NDArray

from ...config.tree import Section, leaves
from ...engines.parameters import layer_names

# Loading a file would silently replace the config's values of these layer attributes.
_DEFINING_ATTRIBUTES = ("columns", "window_size", "pad")
# The config keys that set each hyperparameter, in the architectures that have them.
_SETTINGS = {
    "width": ["width"],
    "attrs": ["attrs", "subword_features"],
    "rows": ["rows", "embed_size"],
    "static vectors": ["include_static_vectors", "pretrained_vectors"],
    "vector width": [],
    "depth": ["depth"],
    "window": ["window_size"],
    "pieces": ["maxout_pieces"],
}

# The result of Thinc's `Model.to_dict`.
SerializedModel = dict[str, Any]


def layer_mismatches(saved: SerializedModel, built: SerializedModel) -> Iterator[str]:
    """Describe each difference in shapes or attributes between a file's model and the one that the config built."""
    in_file = tensors(saved)
    in_config = tensors(built)
    for name in {**in_config, **in_file}:
        shapes = [each[name].shape if name in each else "absent" for each in (in_file, in_config)]
        if shapes[0] != shapes[1]:
            yield f"layer {name} is {shapes[0]} in the file and {shapes[1]} in the config"
    if len(saved["nodes"]) != len(built["nodes"]):
        yield f"the file has {len(saved['nodes'])} layers and the config {len(built['nodes'])}"
        return
    for name, *attrs in zip(_layer_names(built), saved["attrs"], built["attrs"], strict=True):
        for key in _DEFINING_ATTRIBUTES:
            values = [srsly.msgpack_loads(each[key]) if key in each else None for each in attrs]
            if values[0] != values[1]:
                yield f"layer {name[:60]} has {key} {values[0]} in the file and {values[1]} in the config"


def setting_mismatches(saved: SerializedModel, built: SerializedModel, block: Section, where: str) -> Iterator[str]:
    """Name the settings that differ. `block` is the section of the config that built the model, at `where`."""
    in_file = _hyperparameters(saved)
    in_config = _hyperparameters(built)
    for label, keys in _SETTINGS.items():
        if label in in_file and label in in_config and in_file[label] != in_config[label]:
            names = [name for name, _ in leaves(block, where) if name.rpartition(".")[2] in keys]
            settings = " and ".join(names) or ("initialize.vectors" if not keys else where)
            yield f"{settings}: the file has {label} {in_file[label]}, and the config {in_config[label]}"


def tensors(model: SerializedModel) -> dict[str, NDArray[np.float32]]:
    """The parameters, by `layer.parameter`."""
    layers = zip(_layer_names(model), model["params"], strict=True)
    return {f"{name}.{key}": array for name, params in layers for key, array in params.items() if array is not None}


def _hyperparameters(model: SerializedModel) -> dict[str, Any]:
    """Infer the hyperparameters from spaCy's built-in layers. Those that can't be inferred are left out."""

    def dims(layer: str, dim: str) -> list[int]:
        return [node["dims"].get(dim) for node in model["nodes"] if node["name"] == layer]

    def values(key: str) -> list[Any]:
        return [srsly.msgpack_loads(attrs[key]) for attrs in model["attrs"] if key in attrs]

    vectors = dims("static_vectors", "nM")
    windows = values("window_size")
    found = {
        "width": dims("hashembed", "nO"),
        "attrs": values("columns"),
        "rows": [dims("hashembed", "nV")],
        "static vectors": ["on" if vectors else "off"],
        "vector width": vectors,
        "depth": [len(windows)],
        "window": windows,
        # The embedding's own maxout has three pieces, whatever the encoder's have.
        "pieces": sorted(dims("maxout", "nP"), key=lambda pieces: pieces == 3),
    }
    return {name: candidates[0] for name, candidates in found.items() if candidates}


def _layer_names(model: SerializedModel) -> Iterator[str]:
    return layer_names(node["name"] for node in model["nodes"])

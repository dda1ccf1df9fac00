"""How a weights file differs from a config's model, in terms of the config's settings."""

from collections.abc import Iterator
from typing import Any

import srsly

from ...config.tree import Section, leaves
from ...engines.parameters import layer_names

# A file's own values for these would replace the config's in silence.
_DEFINING_ATTRIBUTES = ("columns", "window_size", "pad")
# The settings behind each trait, in the architectures that have them.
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

# A model as Thinc serialises it.
Saved = dict[str, Any]


def layer_mismatches(saved: Saved, built: Saved) -> Iterator[str]:
    in_file, in_config = tensors(saved), tensors(built)
    for name in {**in_config, **in_file}:
        shapes = [each[name].shape if name in each else "absent" for each in (in_file, in_config)]
        if shapes[0] != shapes[1]:
            yield f"layer {name} is {shapes[0]} in the file and {shapes[1]} in the config"
    if len(saved["nodes"]) != len(built["nodes"]):
        yield f"the file has {len(saved['nodes'])} layers and the config {len(built['nodes'])}"
        return
    for name, *attrs in zip(_names(built), saved["attrs"], built["attrs"], strict=True):
        for key in _DEFINING_ATTRIBUTES:
            values = [srsly.msgpack_loads(each[key]) if key in each else None for each in attrs]
            if values[0] != values[1]:
                yield f"layer {name[:60]} has {key} {values[0]} in the file and {values[1]} in the config"


def setting_mismatches(saved: Saved, built: Saved, block: Section, where: str) -> Iterator[str]:
    """`block` is the part of the config, at `where`, that built the model."""
    in_file, in_config = _traits(saved), _traits(built)
    for trait, keys in _SETTINGS.items():
        if trait in in_file and trait in in_config and in_file[trait] != in_config[trait]:
            names = [name for name, _ in leaves(block, where) if name.rpartition(".")[2] in keys]
            settings = " and ".join(names) or ("initialize.vectors" if not keys else where)
            yield f"{settings}: the file has {trait} {in_file[trait]}, and the config {in_config[trait]}"


def tensors(model: Saved) -> dict[str, Any]:
    layers = zip(_names(model), model["params"], strict=True)
    return {f"{name}.{key}": array for name, params in layers for key, array in params.items() if array is not None}


def _traits(model: Saved) -> dict[str, Any]:
    """What spaCy's stock layers tell of the settings that built them."""

    def dims(layer: str, dim: str) -> list[int]:
        return [node["dims"].get(dim) for node in model["nodes"] if node["name"] == layer]

    def values(key: str) -> list[Any]:
        return [srsly.msgpack_loads(attrs[key]) for attrs in model["attrs"] if key in attrs]

    vectors, windows = dims("static_vectors", "nM"), values("window_size")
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
    return {trait: each[0] for trait, each in found.items() if each}


def _names(model: Saved) -> Iterator[str]:
    return layer_names(node["name"] for node in model["nodes"])

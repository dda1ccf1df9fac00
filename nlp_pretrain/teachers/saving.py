"""`OUT/teacher`: an encoder as `save_pretrained` writes it, with the heads that a run has fitted to it.

`heads.safetensors` has the heads' weights, and `meta.json` what their outputs stand for.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import safetensors.torch
from spacy.tokens import Doc
from torch import Tensor

from .. import __version__
from ..annotation import Kind
from ..checkpoint.exporter import ORIGIN_KEY
from ..config.trained import Origin
from ..huggingface.loading import save_model
from .finetuned.finetuner import FineTuner
from .finetuned.heads import inventory_of
from .frozen.classifier import FrozenClassifier

FORMAT = 1
HEADS_FILE = "heads.safetensors"


def save_fine_tuned(folder: Path, tuner: FineTuner, weights: bytes, docs: Sequence[Doc], lang: str | None) -> None:
    """`weights` are what its `train` gave, and `docs` what it was trained on."""
    tensors = safetensors.torch.load(weights)
    encoder = {key.removeprefix("encoder."): tensors.pop(key) for key in list(tensors) if key.startswith("encoder.")}
    save_model(tuner.name, tuner.layer, folder, encoder)
    heads = [_describe(kind, _labels(kind, docs)) | {"inventory": inventory_of(kind, docs)} for kind in tuner.kinds]
    _write(folder, {"teacher": tuner.origin, "lang": lang, "heads": heads, "frozen": None}, tensors)


def save_frozen(
    folder: Path, classifier: FrozenClassifier, thresholds: Mapping[Kind, float], origin: Origin, lang: str | None
) -> None:
    """`thresholds` has each of the classifier's kinds, in their order."""
    vectors = classifier.vectors
    assert vectors.layer
    save_model(vectors.name, vectors.layer, folder, {})
    details, tensors = classifier.state()
    details["pooling"] = None
    if config := vectors.config:
        details["pooling"] = asdict(replace(config, dense=())) | {"dense": [each[2] for each in config.dense]}
        for number, (weight, bias, _) in enumerate(config.dense):
            tensors |= {f"dense.{number}.weight": weight} | ({} if bias is None else {f"dense.{number}.bias": bias})
    heads = [_describe(kind, kind.categories) | {"threshold": value} for kind, value in thresholds.items()]
    _write(folder, {"teacher": origin, "lang": lang, "heads": heads, "frozen": details}, tensors)


def _labels(kind: Kind, docs: Sequence[Doc]) -> list[str]:
    """Lemmas are no closed set."""
    is_closed = kind.factory != "trainable_lemmatizer"
    return sorted({label for doc in docs if is_closed for label in kind.output_labels(doc)})


def _describe(kind: Kind, labels: Sequence[str]) -> dict[str, Any]:
    return {"factory": kind.factory, "spans_key": kind.spans_key, "labels": list(kind.categories or labels)}


def _write(folder: Path, description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    (folder / HEADS_FILE).write_bytes(safetensors.torch.save(tensors))
    meta = {ORIGIN_KEY: {"version": __version__, "teacher_format": FORMAT, **description}}
    (folder / "meta.json").write_text(json.dumps(meta, indent=2), encoding="utf-8")

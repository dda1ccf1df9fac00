"""`OUT/transformer`: a Hugging Face model folder with the best weights."""

import json
from pathlib import Path
from typing import Any

import torch

from ...huggingface.loading import suppress_warnings
from .loading import MaskedLM


def save_folder(loaded: MaskedLM, values: dict[str, Any], folder: Path, meta: dict[str, Any]) -> None:
    """`values` are arrays that stand for some parameters, by their names. Those that were tied stay so."""
    model = loaded.model
    own = {id(each): torch.from_numpy(values[name]) for name, each in model.named_parameters() if name in values}
    tensors = {name: own.get(id(each), each.detach()) for name, each in model.state_dict(keep_vars=True).items()}
    tokenizer = loaded.tokenizer
    with suppress_warnings():
        model.save_pretrained(folder, state_dict=tensors)
        # We load it so that a "[MASK]" in the corpus is text. Its next user expects a mask.
        tokenizer.split_special_tokens = tokenizer.init_kwargs["split_special_tokens"] = False
        try:
            tokenizer.save_pretrained(folder)
        finally:
            tokenizer.split_special_tokens = True
    (folder / "meta.json").write_text(json.dumps(meta, indent=2), encoding="utf-8")

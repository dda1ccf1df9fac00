"""A vector for each text. A sentence encoder's pooling, layers, prompt and length are read from its files."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..errors import ConfigError
from .loading import LoadedModel, fetch_file
from .transformer import Transformer

# By their names in sentence-transformers' config.
_POOLINGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
# E5's files have no prompt, though its card asks for this one.
_E5 = re.compile(r"(^|/)(multilingual-)?e5-")
_CALIBRATION_TEXTS = 256


@dataclass(frozen=True, kw_only=True)
class SentenceConfig:
    # Their results are joined.
    poolings: tuple[str, ...] = ("mean",)
    prompt: str = ""
    pools_prompt: bool = True
    lowers: bool = False
    # In subwords.
    max_length: int | None = None
    # Each dense layer's weights, its bias, and the name of its activation in torch.
    dense: tuple[tuple[Tensor, Tensor | None, str], ...] = ()


def sentence_config(name: str) -> SentenceConfig | None:
    """None unless the model was saved by sentence-transformers."""

    def read(file: str) -> Any:
        with suppress(ValueError):
            return json.loads(path.read_bytes()) if (path := fetch_file(name, file)) else {}
        raise ConfigError(f"The teacher {name} has a damaged {file}.")

    if not (modules := read("modules.json")):
        return None
    poolings: list[str] = []
    pools_prompt = True
    dense = []
    for module in modules:
        kind, config = module["type"].rpartition(".")[2], f"{module['path']}/config.json"
        if kind == "Pooling":
            given = read(config)
            modes = given.get("pooling_mode") or [
                mode for key, mode in _POOLINGS.items() if given.get(f"pooling_mode_{key}")
            ]
            poolings, pools_prompt = [modes] if isinstance(modes, str) else modes, given.get("include_prompt", True)
        elif kind == "Dense" and (path := fetch_file(name, f"{module['path']}/model.safetensors")):
            tensors = safetensors.torch.load_file(path)
            activation = read(config).get("activation_function", "Tanh").rpartition(".")[2]
            dense.append((tensors["linear.weight"].float(), tensors.get("linear.bias"), activation))
        elif kind not in ("Transformer", "Normalize") or (kind == "Transformer" and module["path"]):
            raise ConfigError(f"The teacher {name} has a module that can't be run here: {module['type']}.")
    own, lengths = read("config_sentence_transformers.json"), read("sentence_bert_config.json")
    prompts = {key.lower(): text for key, text in (own.get("prompts") or {}).items()}
    default = prompts.get(str(own.get("default_prompt_name")).lower(), "query: " if _E5.search(name) else "")
    return SentenceConfig(
        poolings=tuple(poolings) or ("mean",),
        prompt=prompts.get("classification") or default,
        pools_prompt=pools_prompt,
        lowers=bool(lengths.get("do_lower_case")),
        max_length=lengths.get("max_seq_length"),
        dense=tuple(dense),
    )


class SentenceEncoder:
    def __init__(self, loaded: LoadedModel, config: SentenceConfig, precision: str, gpu_id: int, threads: int) -> None:
        self._tokenizer = loaded.tokenizer
        self._config = config
        self._transformer = Transformer(loaded, precision, gpu_id, threads)
        self._is_calibrated = False
        prompt = self._subwords([config.prompt.strip()])[0]
        self._n_skipped = 0 if config.pools_prompt or not len(prompt) else self._transformer.n_prefix + len(prompt)

    def calibrate(self, texts: Sequence[str]) -> None:
        """Choose the precision by these texts, unless that is done."""
        if not self._is_calibrated:
            self._transformer.calibrate(np.concatenate(self._subwords(texts[:_CALIBRATION_TEXTS])))
            self._is_calibrated = True

    def encode(self, texts: Sequence[str], layers: Sequence[int] = (-1,)) -> NDArray[np.float32]:
        """(n_texts, n_layers, width). As in sentence-transformers, a long text is known by its start."""
        config = self._config
        rows = self._subwords([config.prompt + (text.lower() if config.lowers else text).strip() for text in texts])
        pooled = torch.from_numpy(self._transformer.pooled(rows, layers, self._pool, config.max_length))
        for weight, bias, activation in config.dense:
            pooled = getattr(torch.nn, activation)()(torch.nn.functional.linear(pooled, weight, bias))
        return pooled.numpy()

    def close(self) -> None:
        self._transformer.close()

    def _subwords(self, texts: Sequence[str]) -> list[NDArray[np.int64]]:
        # No subword is this long, and the rest of a long text would be tokenised for nothing.
        starts = [text[: 20 * self._transformer.window] for text in texts]
        return [
            np.array(ids, np.int64)
            for ids in self._tokenizer(starts, add_special_tokens=False, verbose=False)["input_ids"]
        ]

    def _pool(self, states: Tensor) -> Tensor:
        """From one text's (n_layers, n_subwords, width), with its special tokens."""
        body = states[:, self._n_skipped :]
        ramp = torch.arange(1.0, body.shape[1] + 1)[:, None]
        poolings = {
            "cls": lambda: states[:, 0],
            "max": lambda: body.amax(dim=1),
            "mean": lambda: body.mean(dim=1),
            "mean_sqrt_len_tokens": lambda: body.sum(dim=1) / body.shape[1] ** 0.5,
            "weightedmean": lambda: (body * ramp).sum(dim=1) / ramp.sum(),
            "lasttoken": lambda: states[:, -1],
        }
        return torch.cat([poolings[name]() for name in self._config.poolings], dim=1)

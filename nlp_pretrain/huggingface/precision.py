"""Choosing the fastest precision in which a model's hidden states still agree with those in fp32."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor
from torch.nn import Module

from ..errors import ConfigError, brief
from .hardware import DTYPES, cpu_has, has_bf16, has_int8
from .int8 import quantize_linears

# The least mean cosine with the fp32 states. A student reaches about 0.7, so an error this small doesn't affect it.
MIN_AGREEMENT = 0.97

# Runs a model on a fixed sample, and returns its hidden states, (n_subwords, hidden_size).
Probe = Callable[[Module], Tensor]


def select_precision(model: Module, wanted: str, probe: Probe) -> tuple[Module, str]:
    """The model in the `wanted` precision, and that precision's name.

    "auto" chooses by the hardware's features and not by timing, so that the choice is the same in every run.
    """
    if wanted != "auto":
        try:
            converted = _convert(model, wanted, probe)
            probe(converted)
        except Exception as error:
            raise ConfigError(f'The teacher can\'t run in {wanted} here: {brief(error, 200)}\nUse "auto".') from error
        return converted, wanted
    reference = probe(model)
    for precision in _candidates(model.device):
        try:
            converted = _convert(model, precision, probe)
            if agreement(probe(converted), reference) >= MIN_AGREEMENT:
                return converted, precision
        except Exception:
            # This build of torch or this architecture may not support the precision, and can fail in any way.
            continue
    return model, "fp32"


def agreement(states: Tensor, reference: Tensor) -> float:
    """The rows' mean cosine, after standardising as for targets. A few huge dimensions would otherwise hide errors."""
    mean = reference.mean(dim=0)
    deviation = reference.std(dim=0, correction=0) + 1e-6
    return float(torch.cosine_similarity((states - mean) / deviation, (reference - mean) / deviation).mean())


def _candidates(device: torch.device) -> list[str]:
    if device.type != "cpu":
        return ["fp16", "bf16"]
    fastest_first = ["bf16", "int8"] if cpu_has("amx_bf16") else ["int8", "bf16"]
    return [name for name in fastest_first if (has_int8() if name == "int8" else has_bf16(device))]


def _convert(model: Module, precision: str, probe: Probe) -> Module:
    if precision == "fp32":
        return model
    if precision == "int8":
        return quantize_linears(deepcopy(model), probe, torch.bfloat16 if has_bf16(model.device) else torch.float32)
    return deepcopy(model).to(DTYPES[precision])

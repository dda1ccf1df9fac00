"""Choosing the fastest precision in which a model's hidden states still agree with those in fp32."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ..errors import ConfigError, brief

# The least mean cosine with the fp32 states. A student reaches about 0.7, so an error this small doesn't affect it.
MIN_AGREEMENT = 0.97
# Input channels whose peak is above this quantile of all peaks are outliers.
_OUTLIER_QUANTILE = 0.9
# Below 1, because moving all of an outlier's excess into the weights would quantise them too coarsely.
_MIGRATION_STRENGTH = 0.7
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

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


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bf16. Elsewhere torch emulates it, more slowly than fp32."""
    if device.type != "cpu":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return any(_cpu_features().get(name) for name in ("amx_bf16", "avx512_bf16", "bf16"))


def _cpu_features() -> Any:
    return getattr(torch.cpu, "get_capabilities", dict)()


def _candidates(device: torch.device) -> list[str]:
    if device.type != "cpu":
        return ["fp16", "bf16"]
    if _cpu_features().get("amx_bf16"):
        return ["bf16", "int8"]
    return ["int8", "bf16"] if has_bf16(device) else ["int8"]


def _convert(model: Module, precision: str, probe: Probe) -> Module:
    if precision == "fp32":
        return model
    return _quantise(deepcopy(model), probe) if precision == "int8" else deepcopy(model).to(_DTYPES[precision])


def _quantise(model: Module, probe: Probe) -> Module:
    """Quantise the linear layers dynamically to int8, in place.

    A layer's inputs share one scale, so outlier channels are first scaled down, as in SmoothQuant:
    `x @ W.T = (x * s) @ (W / s).T`, with `s = min(1, quantile(peaks) / peaks) ** _MIGRATION_STRENGTH`.
    """
    from torch.ao.quantization import per_channel_dynamic_qconfig, quantize_dynamic

    linears = {name: layer for name, layer in model.named_modules() if type(layer) is torch.nn.Linear}
    peaks: dict[Module, Tensor] = {}

    def record_peaks(layer: Module, inputs: tuple[Tensor, ...]) -> None:
        peak = inputs[0].flatten(0, -2).abs().amax(dim=0)
        peaks[layer] = torch.maximum(peak, peaks.get(layer, peak))

    hooks = [layer.register_forward_pre_hook(record_peaks) for layer in linears.values()]
    probe(model)
    for hook in hooks:
        hook.remove()
    factors = {
        name: (peaks[layer].quantile(_OUTLIER_QUANTILE).clamp(min=1e-3) / peaks[layer]).clamp(max=1)
        ** _MIGRATION_STRENGTH
        for name, layer in linears.items()
        if layer in peaks
    }
    for name, factor in factors.items():
        linears[name].weight.div_(factor)
    quantize_dynamic(model, dict.fromkeys(factors, per_channel_dynamic_qconfig), inplace=True)
    for name, factor in factors.items():
        model.get_submodule(name).register_forward_pre_hook(lambda _, inputs, factor=factor: inputs[0] * factor)
    return model

"""The fastest form of a model whose states still agree with those in fp32."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch

from ..errors import ConfigError, brief

# The mean cosine with the fp32 states. A student gets to about 0.7, so it can't tell such a difference.
MIN_AGREEMENT = 0.97
# Dimensions that peak above this quantile are outliers. Moving all of their excess would coarsen the weights.
_USUAL_PEAK, _SHARE_MOVED = 0.9, 0.7
_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

# Runs a model on a fixed sample, and returns a state for each subword.
Probe = Callable[[Any], Any]


def fastest(model: Any, wanted: str, probe: Probe) -> tuple[Any, str]:
    """The choice follows the hardware's features and not a timing, so that it is the same in every run."""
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
            # Whatever this build of torch or this architecture lacks, the next precision may do without.
            continue
    return model, "fp32"


def agreement(states: Any, reference: Any) -> float:
    """Standardised, as the targets are. A few huge dimensions would otherwise hide any error."""
    mean, deviation = reference.mean(dim=0), reference.std(dim=0, correction=0) + 1e-6
    return float(torch.cosine_similarity((states - mean) / deviation, (reference - mean) / deviation).mean())


def _candidates(device: Any) -> list[str]:
    if device.type != "cpu":
        return ["fp16", "bf16"]
    has: Any = getattr(torch.cpu, "get_capabilities", dict)()
    if has.get("amx_bf16"):
        return ["bf16", "int8"]
    return ["int8", "bf16"] if has.get("avx512_bf16") or has.get("bf16") else ["int8"]


def _convert(model: Any, precision: str, probe: Probe) -> Any:
    if precision == "fp32":
        return model
    return _quantise(deepcopy(model), probe) if precision == "int8" else deepcopy(model).to(_TYPES[precision])


def _quantise(model: Any, probe: Probe) -> Any:
    """One scale serves all of a product's inputs, so its outlying dimensions are first moved into the weights."""
    from torch.ao.quantization import per_channel_dynamic_qconfig, quantize_dynamic

    linears = {name: layer for name, layer in model.named_modules() if type(layer) is torch.nn.Linear}
    peaks: dict[Any, Any] = {}

    def note_peaks(layer: Any, inputs: Any) -> None:
        peak = inputs[0].flatten(0, -2).abs().amax(dim=0)
        peaks[layer] = torch.maximum(peak, peaks.get(layer, peak))

    hooks = [layer.register_forward_pre_hook(note_peaks) for layer in linears.values()]
    probe(model)
    for hook in hooks:
        hook.remove()
    factors = {
        name: (peaks[layer].quantile(_USUAL_PEAK).clamp(min=1e-3) / peaks[layer]).clamp(max=1) ** _SHARE_MOVED
        for name, layer in linears.items()
        if layer in peaks
    }
    for name, factor in factors.items():
        linears[name].weight.div_(factor)
    quantize_dynamic(model, dict.fromkeys(factors, per_channel_dynamic_qconfig), inplace=True)
    for name, factor in factors.items():
        model.get_submodule(name).register_forward_pre_hook(lambda _, inputs, factor=factor: inputs[0] * factor)
    return model

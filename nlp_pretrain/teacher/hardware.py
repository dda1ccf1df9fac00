"""The arithmetic that torch can do quickly on this machine."""

import torch


def cpu_has(*features: str) -> bool:
    """Whether it has any of them. An older torch doesn't say, and then it has none."""
    found: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return any(found.get(name) for name in features)


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bf16. Elsewhere torch emulates it, more slowly than fp32."""
    if device.type != "cpu":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return cpu_has("amx_bf16", "avx512_bf16", "bf16")


def has_int8() -> bool:
    """Whether oneDNN has int8 kernels for the CPU."""
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")  # type: ignore[no-untyped-call]

"""The devices that torch has on this machine, and the arithmetic that they do quickly."""

import torch

from ..errors import ConfigError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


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


def torch_device(gpu_id: int) -> torch.device:
    if gpu_id >= 0 and gpu_id >= torch.cuda.device_count():
        raise ConfigError(f"--gpu-id {gpu_id}: torch can't see that GPU. Install a build of torch for CUDA.")
    return torch.device("cpu" if gpu_id < 0 else f"cuda:{gpu_id}")

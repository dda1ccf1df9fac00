"""Choosing the CPU or a GPU for Thinc."""

from collections.abc import Iterator
from contextlib import contextmanager

from thinc.api import NumpyOps, get_current_ops, require_gpu, set_current_ops, set_gpu_allocator

from ..errors import ConfigError, brief

_USE_THE_CPU = "To use the CPU, leave --gpu-id out."


@contextmanager
def use_device(gpu_id: int, allocator: str | None) -> Iterator[None]:
    """Models that are built inside live on this device."""
    before = get_current_ops()
    try:
        if gpu_id < 0:
            # NumPy's BLAS is several times as fast as the BLIS that Thinc ships.
            set_current_ops(NumpyOps(use_blis=False))
        else:
            _use_gpu(gpu_id, allocator)
        yield
    finally:
        set_current_ops(before)


def _use_gpu(gpu_id: int, allocator: str | None) -> None:
    try:
        import cupy
    except ImportError as error:
        cause = "which is not installed" if error.name == "cupy" else f"which fails to load ({brief(error, 200)})"
        raise ConfigError(
            f"--gpu-id {gpu_id} needs CuPy, {cause}.\n"
            f"Install the extra: pip install 'nlp-pretrain[cuda12x]'. {_USE_THE_CPU}"
        ) from None
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise ConfigError(f"--gpu-id {gpu_id}: no GPU is available ({brief(error)}).\n{_USE_THE_CPU}") from None
    if gpu_id >= count:
        raise ConfigError(f"--gpu-id {gpu_id}: there is no such GPU. This machine has {count}, numbered from 0.")
    try:
        require_gpu(gpu_id)
        if allocator:
            set_gpu_allocator(allocator)
    except (ValueError, ImportError) as error:
        # Thinc blames CuPy when it is cuBLAS that is missing.
        hint = "CuPy is installed, so check CUDA's libraries (cuBLAS) and training.gpu_allocator."
        raise ConfigError(f"--gpu-id {gpu_id}: {brief(error)}.\n{hint}") from None

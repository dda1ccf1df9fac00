"""Choosing the CPU or a GPU for Thinc."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import thinc.util
from thinc.api import NumpyOps, fix_random_seed, get_current_ops, require_gpu, set_current_ops, set_gpu_allocator

from ..errors import ConfigError, PretrainError, brief, install_extra

_USE_THE_CPU = "To use the CPU, leave --gpu-id out."
_INSTALL = f"{install_extra('cuda13x')} (or cuda12x, for CUDA 12)."
# By CUDA's error code.
_CAUSES = {
    35: "NVIDIA's driver is missing, or is too old for this CuPy",
    100: "the driver finds none, or CUDA_VISIBLE_DEVICES hides them",
}
# The messages of CuPy, torch and cuBLAS. NumPy's, for the host's memory, does not match.
_OUT_OF_MEMORY = re.compile("[Oo]ut of memory|ALLOC_FAILED")


@contextmanager
def use_device(gpu_id: int, allocator: str | None) -> Iterator[None]:
    """Models that are built inside live on this device."""
    before = get_current_ops()
    try:
        with _on_cpu() if gpu_id < 0 else _on_gpu(gpu_id, allocator):
            yield
    finally:
        set_current_ops(before)


def count_gpus() -> int:
    """The number of GPUs. If CuPy can't use any, raises an error that says what is missing."""
    try:
        import cupy
    except ImportError as error:
        cause = "not installed" if error.name == "cupy" else f"installed, but fails to load ({brief(error, 200)})"
        raise ConfigError(f"A GPU needs CuPy, which is {cause}.\n{_INSTALL} {_USE_THE_CPU}") from None
    try:
        count = int(cupy.cuda.runtime.getDeviceCount())
    except RuntimeError as error:
        cause = _CAUSES.get(getattr(error, "status", 0), "CUDA fails to start")
        raise ConfigError(f"No GPU is available: {cause} ({brief(error)}).\n{_USE_THE_CPU}") from None
    try:
        # Without it, Thinc would say that CuPy is not installed.
        import_module("cupy.cublas")
    except ImportError as error:
        raise ConfigError(f"CuPy can't load CUDA's cuBLAS library ({brief(error, 100)}).\n{_INSTALL}") from None
    return count


def current_stream() -> int:
    """The address of the CUDA stream on which Thinc's current ops queue work. The default stream's is 0."""
    ops: Any = get_current_ops()
    return int(ops.xp.cuda.get_current_stream().ptr) if ops.device_type == "gpu" else 0


@contextmanager
def _on_cpu() -> Iterator[None]:
    # NumPy's BLAS is several times as fast as the BLIS that Thinc ships.
    set_current_ops(NumpyOps(use_blis=False))
    # Thinc's `fix_random_seed` seeds any GPU that it sees, which fails in a forked process or if the GPU is full.
    # spaCy calls it too, in `init_nlp` and `train`, so seeding in our own way would not be enough.
    sees_gpu = thinc.util.has_cupy_gpu
    thinc.util.has_cupy_gpu = False
    try:
        yield
    finally:
        thinc.util.has_cupy_gpu = sees_gpu


@contextmanager
def _on_gpu(gpu_id: int, allocator: str | None) -> Iterator[None]:
    try:
        _use_gpu(gpu_id, allocator)
        yield
    except (MemoryError, RuntimeError) as error:
        if not _OUT_OF_MEMORY.search(str(error)):
            raise
        raise PretrainError(
            f"GPU {gpu_id} is out of memory ({brief(error, 200)}).\n"
            "Stop what else is using it and run the same command again, or make the batches or the model smaller."
        ) from None


def _try_libraries() -> None:
    """Fail now if cuRAND, NVRTC or CUDA's headers are missing. CuPy looks for them only when it needs them."""
    fix_random_seed(0)
    ops = get_current_ops()
    ones = ops.alloc2f(2, 2) + 1
    ops.to_numpy(ops.gemm(ones, ones))


def _use_gpu(gpu_id: int, allocator: str | None) -> None:
    if gpu_id >= (count := count_gpus()):
        raise ConfigError(f"--gpu-id {gpu_id}: there is no such GPU. This machine has {count}, numbered from 0.")
    try:
        require_gpu(gpu_id)
    except (ValueError, RuntimeError) as error:
        raise ConfigError(f"--gpu-id {gpu_id}: that GPU can't be used ({brief(error)}).\n{_USE_THE_CPU}") from None
    try:
        _try_libraries()
    # The compiler's errors have no narrower base class.
    except Exception as error:
        if _OUT_OF_MEMORY.search(str(error)):
            raise
        raise ConfigError(f"--gpu-id {gpu_id}: CuPy can't run on that GPU ({brief(error)}).\n{_INSTALL}") from None
    try:
        if allocator:
            set_gpu_allocator(allocator)
    except (ValueError, ImportError) as error:
        raise ConfigError(f"training.gpu_allocator = {allocator!r}: {brief(error)}") from None

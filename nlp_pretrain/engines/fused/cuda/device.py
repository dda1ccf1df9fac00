"""All that the fused engine asks of CuPy. Work is queued on the current stream, and only a `Readback` waits for it."""

import re
from importlib.resources import files
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ....errors import ConfigError, brief
from ....jit.arrays import Floats
from ...base import KernelError

# A gemm's operand: float32, or 16-bit numbers stored as uint16.
Operand: TypeAlias = NDArray[np.float32] | NDArray[np.uint16]
# A contiguous array on the GPU, None for a null pointer, or one of Python's own numbers.
Argument: TypeAlias = NDArray[Any] | int | float | None

# As in common.cu and network.cu.
_THREADS = 256
_WARPS = 8
_STRIP = 16
_FORMATS = {"fp32": 0, "bf16": 1, "fp16": 2}
_SOURCES = ("common", "batch", "network", "losses", "adam")
_COMPONENT_SOURCES = ("common", "components", "spans", "oracle", "biluo", "arc_eager", "transitions")
# The compute capability from which there are tensor cores for each precision, in order of preference.
_MIN_CAPABILITY = {"bf16": 80, "fp16": 70}
# From library_types.h and cublas_api.h.
_CUDA_TYPES = {"fp32": 0, "fp16": 2, "bf16": 14}
_CUBLAS_COMPUTE_32F = 68
_CUBLAS_GEMM_DEFAULT = -1
_ALPHA = np.ones(1, np.float32)
_BETA = np.zeros(1, np.float32)
# Dynamic loss scaling: an overflow divides the scale by 2^3, and so many finite steps double it again.
_LEVELS_PER_OVERFLOW = 3
_GROWTH_INTERVAL = 512
_MIN_LEVEL = -12


def kernel_source() -> str:
    return _join(_SOURCES)


def component_source() -> str:
    """The kernels that only a pipeline run needs. They take as long to compile as all the others."""
    return _join(_COMPONENT_SOURCES)


def _join(names: tuple[str, ...]) -> str:
    folder = files(__package__) / "kernels"
    return "\n".join((folder / f"{name}.cu").read_text(encoding="utf-8") for name in names)


def is_out_of_memory(error: BaseException) -> bool:
    """CuPy, torch's allocator and cuBLAS each report it differently."""
    return isinstance(error, MemoryError) or any(words in str(error) for words in ("out of memory", "ALLOC_FAILED"))


class CudaDevice:
    """The current GPU, with our compiled kernels, the gemms' precision and the loss scale."""

    def __init__(self, precision: str) -> None:
        import cupy

        self.xp: Any = cupy
        self._device = cupy.cuda.Device()
        capability = int(self._device.compute_capability)
        if precision == "auto":
            precision = next((name for name, minimum in _MIN_CAPABILITY.items() if capability >= minimum), "fp32")
        elif precision in ("int16", "int8"):
            raise ConfigError(f'run.precision = "{precision}" is for CPUs. Use "auto".')
        elif capability < _MIN_CAPABILITY.get(precision, 0):
            raise ConfigError(
                f'run.precision = "{precision}" needs a GPU of compute capability {_MIN_CAPABILITY[precision] / 10}, '
                f'and this one has {capability / 10}.\nUse "auto".'
            )
        self.precision = precision
        # The loss scale is 128 * 2^floor(level). The level is at most 0, and only fp16 ever lowers it.
        self.loss_scale_level: Floats = cupy.zeros(1, np.float32)
        self._kernels: dict[str, Any] = {}
        # For each source that has been tried, why it doesn't compile, or None.
        self._compile_errors: dict[str, str | None] = {}

    @property
    def format(self) -> int:
        """The precision, as the kernels' `Format`."""
        return _FORMATS[self.precision]

    @property
    def operand_type(self) -> DTypeLike:
        """Only kernels and cuBLAS read 16-bit numbers, so to CuPy they are just bits."""
        return np.float32 if self.precision == "fp32" else np.uint16

    def compile(self, source: str | None = None) -> None:
        """Compile a source once, by default `kernel_source`, or raise `KernelError`. CuPy caches the result on disk."""
        source = source or kernel_source()
        if source not in self._compile_errors:
            try:
                module = self.xp.RawModule(code=source)
                module.compile()
                names = re.findall(r"^KERNEL (\w+)", source, re.MULTILINE)
                self._kernels |= {name: module.get_function(name) for name in names}
                self._compile_errors[source] = None
            except Exception as error:
                self._compile_errors[source] = f"its kernels don't compile ({brief(error, 300)})"
        if reason := self._compile_errors[source]:
            raise KernelError(reason)

    def launch(self, name: str, n_blocks: int, *arguments: Argument) -> None:
        if n_blocks:
            self._kernels[name]((n_blocks,), (_THREADS,), arguments)

    def for_items(self, name: str, count: int, *arguments: Argument) -> None:
        """Launch a kernel with a thread for each item."""
        self.launch(name, -(-count // _THREADS), *arguments)

    def for_rows(self, name: str, n_rows: int, *arguments: Argument) -> None:
        """Launch a kernel with a warp for each row."""
        self.launch(name, -(-n_rows // _WARPS), *arguments)

    def for_strips(self, name: str, n_rows: int, *arguments: Argument) -> None:
        """Launch a kernel with a block for each strip of rows."""
        self.launch(name, -(-n_rows // _STRIP), *arguments)

    def gemm(
        self, a: Operand, b: Operand, out: Floats, *, transpose_a: bool = False, transpose_b: bool = False
    ) -> Floats:
        """out = a @ b, accumulated in fp32. cuBLAS is column-major, so it is asked for out.T = b.T @ a.T."""
        n_rows, n_columns = out.shape
        operand_type = _CUDA_TYPES[self.precision]
        self.xp.cuda.cublas.gemmEx(
            self._device.cublas_handle,
            int(transpose_b),
            int(transpose_a),
            n_columns,
            n_rows,
            a.shape[0 if transpose_a else 1],
            _ALPHA.ctypes.data,
            _address(b),
            operand_type,
            b.shape[1],
            _address(a),
            operand_type,
            a.shape[1],
            _BETA.ctypes.data,
            _address(out),
            _CUDA_TYPES["fp32"],
            n_columns,
            _CUBLAS_COMPUTE_32F,
            _CUBLAS_GEMM_DEFAULT,
        )
        return out

    def upload(self, array: ArrayLike | list[object], dtype: DTypeLike) -> NDArray[Any]:
        """Copy an array to the GPU. CuPy does so through pinned memory, without waiting."""
        return self.xp.asarray(np.ascontiguousarray(array, dtype))

    def free_bytes(self) -> int:
        # training.gpu_allocator replaces the default memory pool.
        pool = getattr(self.xp.cuda.get_allocator(), "__self__", None) or self.xp.get_default_memory_pool()
        return int(self._device.mem_info[0] + pool.free_bytes())

    def update_loss_scale(self, gradient_norm: NDArray[np.floating[Any]]) -> None:
        if self.precision == "fp16":
            change = self.xp.where(self.xp.isfinite(gradient_norm), 1 / _GROWTH_INTERVAL, -_LEVELS_PER_OVERFLOW)
            self.loss_scale_level[...] = (self.loss_scale_level + change).clip(_MIN_LEVEL, 0)


def _address(cupy_array: Any) -> int:
    return cupy_array.data.ptr


class Readback:
    """A few numbers that a kernel writes. Reading them waits for that kernel, but not for those queued since."""

    def __init__(self, device: CudaDevice, count: int) -> None:
        self.on_device = device.xp.zeros(count, np.float64)
        self._on_host = np.frombuffer(device.xp.cuda.alloc_pinned_memory(8 * count), np.float64, count)
        self._copied = device.xp.cuda.Event(disable_timing=True)

    def send(self) -> None:
        """Queue the copy to the host."""
        self.on_device.get(out=self._on_host, blocking=False)
        self._copied.record()

    def read(self) -> list[float]:
        self._copied.synchronize()
        return self._on_host.tolist()

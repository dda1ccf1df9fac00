"""All that the fused engine asks of CuPy. Work is queued on the current stream, and only a `Readback` waits."""

from importlib.resources import files
from typing import Any

import numpy as np

from ....errors import ConfigError, brief

Array = Any
# As in common.cu.
THREADS, WARPS, STRIP = 256, 8, 16
_FORMATS = {"fp32": 0, "bf16": 1, "fp16": 2}
_SOURCES = ("common", "batch", "network", "losses", "adam")
# The compute capabilities from which there are tensor cores for each.
_NEEDS = {"bf16": 80, "fp16": 70}
# From library_types.h and cublas_api.h.
_CUDA_TYPES = {"fp32": 0, "fp16": 2, "bf16": 14}
_COMPUTE_IN_FP32, _ANY_ALGORITHM = 68, -1
_ONE, _ZERO = np.ones(1, np.float32), np.zeros(1, np.float32)
# An overflow divides the loss scale by 8, and so many sound steps double it again.
_LEVELS_LOST, _STEPS_TO_REGAIN, _LOWEST_LEVEL = 3, 512, -12


class KernelError(Exception):
    """Our kernels can't be used on this card. The message says why."""


def kernel_source() -> str:
    folder = files(__package__) / "kernels"
    return "\n".join((folder / f"{name}.cu").read_text(encoding="utf-8") for name in _SOURCES)


def is_out_of_memory(error: BaseException) -> bool:
    """CuPy, torch's allocator and cuBLAS each say it in their own way."""
    return isinstance(error, MemoryError) or any(words in str(error) for words in ("out of memory", "ALLOC_FAILED"))


class CudaDevice:
    def __init__(self, precision: str) -> None:
        import cupy

        self.xp: Any = cupy
        self._device = cupy.cuda.Device()
        capability = int(self._device.compute_capability)
        if precision == "auto":
            precision = next((name for name, least in _NEEDS.items() if capability >= least), "fp32")
        elif precision in ("int16", "int8"):
            raise ConfigError(f'run.precision = "{precision}" is for CPUs. Use "auto".')
        elif capability < _NEEDS.get(precision, 0):
            raise ConfigError(
                f'run.precision = "{precision}" needs a GPU of compute capability {_NEEDS[precision] / 10}, '
                f'and this one has {capability / 10}.\nUse "auto".'
            )
        self.precision = precision
        # The loss scale, as a power of two below its highest. Only fp16 ever lowers it.
        self.loss_level = cupy.zeros(1, np.float32)
        self._module: Any = None
        self._kernels: dict[str, Any] = {}
        self._failure: str | None = None

    @property
    def format(self) -> int:
        return _FORMATS[self.precision]

    @property
    def operand_type(self) -> Any:
        """Only kernels and cuBLAS read 16-bit numbers, so to CuPy they are just bits."""
        return np.float32 if self.precision == "fp32" else np.uint16

    def compile(self) -> None:
        """CuPy keeps the result on disk."""
        if self._module is None and self._failure is None:
            try:
                module = self.xp.RawModule(code=kernel_source())
                module.compile()
                self._module = module
            except Exception as error:
                self._failure = f"its kernels don't compile ({brief(error, 300)})"
        if self._failure:
            raise KernelError(self._failure)

    def launch(self, name: str, n_blocks: int, *arguments: Any) -> None:
        """Arguments are contiguous arrays on the card, None for a null pointer, and Python's own ints and floats."""
        if name not in self._kernels:
            self._kernels[name] = self._module.get_function(name)
        if n_blocks:
            self._kernels[name]((n_blocks,), (THREADS,), arguments)

    def for_items(self, name: str, count: int, *arguments: Any) -> None:
        self.launch(name, -(-count // THREADS), *arguments)

    def for_rows(self, name: str, count: int, *arguments: Any) -> None:
        self.launch(name, -(-count // WARPS), *arguments)

    def for_strips(self, name: str, n_rows: int, *arguments: Any) -> None:
        self.launch(name, -(-n_rows // STRIP), *arguments)

    def product(self, first: Array, second: Array, out: Array, transposed: tuple[bool, bool]) -> Array:
        """Of two contiguous operands, summed and written in fp32. cuBLAS reads by column, so they change places."""
        (n_rows, n_columns), kind = out.shape, _CUDA_TYPES[self.precision]
        self.xp.cuda.cublas.gemmEx(
            *(self._device.cublas_handle, int(transposed[1]), int(transposed[0])),
            *(n_columns, n_rows, first.shape[not transposed[0]], _ONE.ctypes.data),
            *(second.data.ptr, kind, second.shape[1], first.data.ptr, kind, first.shape[1], _ZERO.ctypes.data),
            *(out.data.ptr, _CUDA_TYPES["fp32"], n_columns, _COMPUTE_IN_FP32, _ANY_ALGORITHM),
        )
        return out

    def upload(self, array: Any, dtype: Any) -> Array:
        """CuPy copies it through pinned memory, without waiting."""
        return self.xp.asarray(np.ascontiguousarray(array, dtype))

    def free_bytes(self) -> int:
        # training.gpu_allocator puts another pool in the default one's place.
        pool = getattr(self.xp.cuda.get_allocator(), "__self__", None) or self.xp.get_default_memory_pool()
        return int(self._device.mem_info[0] + pool.free_bytes())

    def adjust_loss_scale(self, gradient_norm: Array) -> None:
        if self.precision == "fp16":
            change = self.xp.where(self.xp.isfinite(gradient_norm), 1 / _STEPS_TO_REGAIN, -_LEVELS_LOST)
            self.loss_level[...] = (self.loss_level + change).clip(_LOWEST_LEVEL, 0)


class Readback:
    """A few numbers that a kernel writes. Reading them waits for that kernel, but not for those queued since."""

    def __init__(self, card: CudaDevice, count: int) -> None:
        self.on_card = card.xp.zeros(count, np.float64)
        self._on_host = np.frombuffer(card.xp.cuda.alloc_pinned_memory(8 * count), np.float64, count)
        self._copied = card.xp.cuda.Event(disable_timing=True)

    def send(self) -> None:
        self.on_card.get(out=self._on_host, blocking=False)
        self._copied.record()

    def read(self) -> list[float]:
        self._copied.synchronize()
        return self._on_host.tolist()

"""A stand-in for CuPy, and giving it to Thinc and spaCy, so that Thinc's own `CupyOps` runs on it."""

import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import spacy.util
import thinc.types
import thinc.util
from srsly.msgpack import _msgpack_numpy
from thinc.backends import _custom_kernels, cupy_ops

from nlp_pretrain.events import StepFinished

from . import arrays
from .arrays import FUNCTIONS, LINALG, ndarray, on_device, wait
from .kernels import RawKernel, RawModule

FP32, FP16, BF16 = 0, 2, 14


def widen(array, kind):
    if kind == BF16:
        return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return array.view({FP32: np.float32, FP16: np.float16}[kind]).astype(np.float32)


def _by_column(address, kind, n_rows, n_columns, stride):
    assert stride >= n_rows
    element = ctypes.c_uint32 if kind == FP32 else ctypes.c_uint16
    return np.ctypeslib.as_array((element * stride * n_columns).from_address(address)).T[:n_rows]


def _gemm(
    handle, transpose_a, transpose_b, m, n, k, alpha, a, a_kind, lda, b, b_kind, ldb, beta, c, c_kind, ldc, sums, _
):
    """cublasGemmEx."""
    assert (a_kind, c_kind, sums) == (b_kind, FP32, 68)
    assert [ctypes.c_float.from_address(each).value for each in (alpha, beta)] == [1, 0]
    first = widen(_by_column(a, a_kind, *((k, m) if transpose_a else (m, k)), lda), a_kind)
    second = widen(_by_column(b, b_kind, *((n, k) if transpose_b else (k, n)), ldb), b_kind)
    with np.errstate(all="ignore"):
        product = (first.T if transpose_a else first) @ (second.T if transpose_b else second)
    _by_column(c, FP32, m, n, ldc).view("f")[...] = product


class _Random:
    """As on a GPU, the draws are not those of NumPy's global generator."""

    def __init__(self):
        self.seed(0)

    def seed(self, seed=None):
        assert 0 <= seed < 2**64
        self._generator = np.random.default_rng(seed)

    def uniform(self, low=0.0, high=1.0, size=None, dtype=float):
        return on_device(self._generator.uniform(low, high, size)).astype(dtype)

    def normal(self, loc=0.0, scale=1.0, size=None, dtype=float):
        return on_device(self._generator.normal(loc, scale, size)).astype(dtype)


def _stream(non_blocking=False):
    return SimpleNamespace(ptr=0, synchronize=wait)


def _adam(gradient, rate, one_minus_beta1, one_minus_beta2, eps, weights, mom1, mom2):
    """Thinc's `ElementwiseKernel`, whose arrays must have one type."""
    assert len({each.dtype for each in (gradient, weights, mom1, mom2)}) == 1
    mom1 += float(one_minus_beta1) * (gradient - mom1)
    mom2 += float(one_minus_beta2) * (gradient * gradient - mom2)
    weights -= float(rate) * mom1 / (FUNCTIONS["sqrt"](mom2) + float(eps))


def _within_range(values, lower, upper):
    """Thinc's `ReductionKernel`."""
    return ((values >= lower) & (values < upper)).all()


def emulate(monkeypatch, capability="90"):
    """From here on, GPU 0 is emulated. Returns the stand-in for CuPy."""
    gpu = SimpleNamespace(compute_capability=capability, cublas_handle=1, mem_info=(2**33, 2**33), use=int)
    cupy = SimpleNamespace(
        **FUNCTIONS,
        ndarray=ndarray,
        float64=np.float64,
        linalg=SimpleNamespace(**LINALG),
        random=_Random(),
        cublas=SimpleNamespace(nrm2=lambda x: LINALG["norm"](x)),
        RawKernel=RawKernel,
        RawModule=RawModule,
        get_array_module=lambda *args: cupy if any(type(each) is ndarray for each in args) else np,
        get_default_memory_pool=lambda: SimpleNamespace(free_bytes=int),
        cuda=SimpleNamespace(
            Device=lambda: gpu,
            Event=lambda disable_timing: SimpleNamespace(record=int, synchronize=wait),
            alloc_pinned_memory=bytearray,
            get_allocator=lambda: None,
            get_current_stream=_stream,
            cublas=SimpleNamespace(gemmEx=_gemm),
            device=SimpleNamespace(Device=lambda device: gpu),
            runtime=SimpleNamespace(getDeviceCount=lambda: 1),
        ),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupy.cublas", cupy.cublas)
    for owner, values in _as_imported_with(cupy):
        for name, value in values.items():
            # Only srsly leaves a name unset without CuPy.
            monkeypatch.setattr(owner, name, value, raising=owner is not _msgpack_numpy)
    arrays.waits.clear()
    return cupy


def _as_imported_with(cupy):
    """What the libraries would have set up when they were imported, had they found CuPy and a GPU."""
    kernels = RawModule(code=_custom_kernels.KERNELS_SRC, name_expressions=_custom_kernels.KERNELS_LIST)
    lazy_kernels = [each for each in vars(_custom_kernels).values() if isinstance(each, _custom_kernels.LazyKernel)]
    return [
        (thinc.util, {"cupy": cupy, "has_cupy": True, "has_cupy_gpu": True, "has_gpu": True}),
        (thinc.types, {"get_array_module": cupy.get_array_module}),
        (cupy_ops, {"cupy": cupy, "cublas": cupy.cublas, "adam_kernel": _adam}),
        (cupy_ops.CupyOps, {"xp": cupy, "_xp2": SimpleNamespace(scatter_add=arrays.scatter_add)}),
        (
            _custom_kernels,
            {"cupy": cupy, "has_cupy_gpu": True, "KERNELS": kernels, "_values_within_range": _within_range},
        ),
        *((each, {"_kernel": None}) for each in lazy_kernels),
        (spacy.util, {"cupy": cupy, "CudaStream": _stream}),
        (_msgpack_numpy, {"cupy": cupy, "has_cupy": True}),
    ]


def waits_in_steps(project, overrides):
    """For each step of a run on the emulated GPU, the host's waits. The first step's include those of starting."""
    steps = []

    def observe(event):
        if isinstance(event, StepFinished):
            steps.append(arrays.waits.copy())
            arrays.waits.clear()

    project.run(overrides, observe=observe, gpu_id=0)
    return steps

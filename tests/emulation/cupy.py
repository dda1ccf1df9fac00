"""The part of CuPy that we use, and Thinc's ops to go with it."""

import ctypes
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
from thinc.api import NumpyOps, set_current_ops

from nlp_pretrain.engines import device

from .kernels import DeviceArray, RawModule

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


def _on_device(make, *arguments, **options):
    return np.asarray(make(*arguments, **options)).view(DeviceArray)


def _empty(shape, dtype):
    """Full of what would show if it were read."""
    array = _on_device(np.empty, shape, dtype)
    array.view(np.uint8).fill(0xFF)
    return array


class _Ops(NumpyOps):
    def __init__(self):
        super().__init__("gpu", use_blis=False)

    def alloc1f(self, size, **options):
        return _on_device(super().alloc1f, size, **options)

    def to_numpy(self, data, **options):
        return super().to_numpy(np.array(data), **options)


def emulate(monkeypatch, capability="90"):
    """From here on, GPU 0 is emulated. Returns the stand-in for CuPy."""
    gpu = SimpleNamespace(compute_capability=capability, cublas_handle=1, mem_info=(2**33, 2**33))
    cupy = SimpleNamespace(
        **{
            name: partial(_on_device, getattr(np, name))
            for name in ("zeros", "arange", "where", "isfinite", "multiply", "concatenate")
        },
        asarray=partial(_on_device, np.array),
        empty=_empty,
        RawModule=RawModule,
        get_default_memory_pool=lambda: SimpleNamespace(free_bytes=int),
        cuda=SimpleNamespace(
            Device=lambda: gpu,
            Event=lambda disable_timing: SimpleNamespace(record=int, synchronize=int),
            alloc_pinned_memory=bytearray,
            get_allocator=lambda: None,
            cublas=SimpleNamespace(gemmEx=_gemm),
            runtime=SimpleNamespace(getDeviceCount=lambda: 1),
        ),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupy.cublas", cupy.cuda.cublas)
    monkeypatch.setattr(device, "require_gpu", lambda gpu_id: set_current_ops(_Ops()))
    return cupy

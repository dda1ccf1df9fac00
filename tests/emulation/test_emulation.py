"""The emulator itself."""

import inspect
import re

import numpy as np
import pytest
from thinc.api import CupyOps, NumpyOps, get_current_ops

from nlp_pretrain.engines.device import use_device

from . import arrays


@pytest.mark.slow
def test_the_emulation_notices_a_missing_or_uneven_barrier(emulated):
    def reverse(barrier):
        body = f"__shared__ Int all[256]; Int i = threadIdx.x; all[i] = i; {barrier}; out[i] = all[255 - i];"
        source = f'typedef long long Int;\n#define KERNEL extern "C" void\nKERNEL turn(Int* out) {{ {body} }}'
        out = emulated.zeros(256, np.int64)
        emulated.RawModule(code=source).get_function("turn")((1,), (256,), (out,))
        return out.tolist() == list(reversed(range(256)))

    assert reverse("__syncthreads()") and not reverse("")
    with pytest.raises(AssertionError, match="barrier"):
        reverse("if (threadIdx.x) __syncthreads()")


def test_the_host_and_the_gpu_do_not_mix(gpu):
    """On a real GPU, this shows that CuPy refuses the same."""
    on_gpu, on_host = gpu.arange(3), np.arange(3)
    refused = [
        lambda: np.asarray(on_gpu),
        lambda: np.array([on_gpu.sum()]),
        lambda: on_host[on_gpu],
        lambda: range(on_gpu[1]),
        lambda: on_gpu + on_host,
        lambda: on_host * on_gpu,
        lambda: np.add(on_host, on_gpu, out=on_host),
        lambda: gpu.exp(on_host),
        lambda: gpu.concatenate([on_gpu, on_host]),
        lambda: gpu.dot(on_gpu, on_host),
        lambda: on_gpu.__setitem__(..., on_host),
        lambda: on_gpu.max(initial=0),
        lambda: on_gpu.take(on_gpu, mode="clip"),
        lambda: gpu.asarray(["text"]),
    ]
    for attempt in refused:
        with pytest.raises((TypeError, ValueError, IndexError)):
            attempt()
    for result in (on_gpu.sum(), on_gpu[1], np.float32(2) * on_gpu.max(), np.sqrt(on_gpu[0])):
        assert isinstance(result, gpu.ndarray) and not isinstance(result, np.ndarray) and result.shape == ()
    assert on_gpu[on_host][on_gpu[1] :].tolist() == [1, 2]


def test_a_queued_copy_arrives_only_once_the_host_has_waited(emulated):
    out = emulated.ones(2).get(out=np.zeros(2), blocking=False)
    assert np.isnan(out).all() and not arrays.waits
    emulated.cuda.Event(disable_timing=True).synchronize()
    assert out.tolist() == [1, 1] and float(emulated.ones(2).sum()) == 2
    assert arrays.waits == ["synchronize", "copy"]


@pytest.mark.slow
def test_thinc_runs_its_own_ops_and_kernels(gpu):
    keys = np.array([0, 7, 2**64 - 1], np.uint64)
    with use_device(0, None):
        ops = get_current_ops()
        assert type(ops) is CupyOps
        np.testing.assert_equal(ops.hash(ops.asarray(keys), 3).get(), NumpyOps().hash(keys, 3))
        with pytest.raises(TypeError, match="Unsupported type"):
            ops.hash(keys, 3)


@pytest.mark.gpu
def test_cupy_has_every_function_and_argument_of_the_stand_in():
    """It needs CuPy, but no GPU."""
    cupy = pytest.importorskip("cupy")
    assert {name for name in vars(arrays.ndarray) if not name.startswith("_")} - set(dir(cupy.ndarray)) == {"memory"}
    for owner, functions in [(cupy, arrays.FUNCTIONS), (cupy.linalg, arrays.LINALG), (cupy.ndarray, arrays.METHODS)]:
        for name, function in functions.items():
            if not isinstance(real := getattr(owner, name), cupy.ufunc) and name != "matmul":
                ours, theirs = (argument_names(each)[1:] for each in (function, real))
                assert name == "einsum" or ours == theirs[: len(ours)], name


def argument_names(function):
    if inspect.isfunction(function):
        return list(inspect.signature(function).parameters)
    # Cython writes a method's signature in its docstring.
    return re.findall(r"(\w+)(?:=[^,)]+)?[,)]", function.__doc__.splitlines()[0])

"""Building CUDA source with the host's compiler, and launching it as CuPy does."""

import ctypes
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

_ELEMENTS = {
    "float": "float32",
    "double": "float64",
    "Int": "int64",
    "Bits": "uint64",
    "int": "int32",
    "unsigned": "uint32",
    "unsigned char": "uint8",
    "signed char": "int8",
}
_SCALARS = {"Int": (int, ctypes.c_int64), "double": (float, ctypes.c_double)}


class DeviceArray(np.ndarray):
    """Only these may be given to a kernel or to cuBLAS."""

    @property
    def data(self):
        assert self.flags.c_contiguous
        return type("Pointer", (), {"ptr": self.ctypes.data})

    def get(self, out, blocking):
        out[...] = self
        return out


@cache
def signatures(source):
    """Each kernel's parameters' types."""
    return {
        name: [" ".join(word for word in each.split()[:-1] if word != "const") for each in parameters.split(",")]
        for name, parameters in re.findall(r"^KERNEL (\w+)\((.*?)\)", source, re.DOTALL | re.MULTILINE)
    }


@cache
def _build(source):
    launchers = "".join(
        f'extern "C" bool launch_{name}(unsigned g, unsigned b, void** a)'
        f"{{ return emulation::launch({name}, g, b, a); }}\n"
        for name in signatures(source)
    )
    with tempfile.TemporaryDirectory() as folder:
        library, header = Path(folder) / "kernels.so", Path(__file__).with_name("cuda.hpp")
        command = ["g++", "-std=c++20", "-O1", "-shared", "-fPIC", "-include", header, "-o", library, "-x", "c++", "-"]
        built = subprocess.run(command, input=source + launchers, capture_output=True, encoding="utf-8")
        if built.returncode:
            raise RuntimeError(built.stderr)
        return ctypes.CDLL(str(library))


def _convert(value, kind):
    if not kind.endswith("*"):
        assert type(value) is _SCALARS[kind][0], f"{value!r} is no {kind}"
        return _SCALARS[kind][1](value)
    if value is None:
        return ctypes.c_void_p()
    assert isinstance(value, DeviceArray), f"{type(value)} is not on the GPU"
    assert kind == "void*" or value.dtype == _ELEMENTS[kind[:-1]], f"an array of {value.dtype} is no {kind}"
    return ctypes.c_void_p(value.data.ptr)


class RawModule:
    def __init__(self, *, code):
        self._source = code

    def compile(self):
        _build(self._source)

    def get_function(self, name):
        launcher, kinds = getattr(_build(self._source), f"launch_{name}"), signatures(self._source)[name]
        launcher.restype = ctypes.c_bool

        def launch(grid, block, arguments):
            values = [_convert(value, kind) for value, kind in zip(arguments, kinds, strict=True)]
            pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            assert launcher(*grid, *block, pointers), f"{name} leaves threads waiting at a barrier"

        return launch

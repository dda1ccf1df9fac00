"""Building CUDA source with the host's compiler, and launching it as CuPy does."""

import ctypes
import re
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
from filelock import FileLock

from nlp_pretrain.utils.files import digest

from .arrays import ndarray

_HEADER = Path(__file__).with_name("cuda.hpp")
_BUILT = Path(__file__).with_name("__pycache__")
_ELEMENTS = {
    "float": "float32",
    "double": "float64",
    "Int": "int64",
    "long long": "int64",
    "Bits": "uint64",
    "int": "int32",
    "unsigned": "uint32",
    "unsigned char": "uint8",
    "signed char": "int8",
}
_INTEGERS = {"Int": np.int64, "int": np.int32, "size_t": np.uint64, "uint32_t": np.uint32}


@cache
def signatures(source):
    """Each kernel's parameters' types."""
    kernels = re.findall(r"(?:^KERNEL|__global__\s+void) (\w+)\((.*?)\)", source, re.DOTALL | re.MULTILINE)
    return {name: list(map(_type_of, parameters.split(","))) for name, parameters in kernels}


def _type_of(parameter):
    return " ".join(word for word in re.findall(r"\w+", parameter)[:-1] if word != "const") + "*" * parameter.count("*")


def _build(source):
    """Libraries are kept, so that test processes share them."""
    command = ["g++", "-std=c++20", "-O1", "-shared", "-fPIC", "-include", str(_HEADER), "-x", "c++", "-"]
    library = _BUILT / f"kernels-{digest(source, command, _HEADER.read_bytes())}.so"
    _BUILT.mkdir(exist_ok=True)
    with FileLock(library.with_suffix(".lock")):
        if not library.exists():
            partial = library.with_suffix(".partial")
            built = subprocess.run([*command, "-o", partial], input=source, capture_output=True, encoding="utf-8")
            if built.returncode:
                raise RuntimeError(built.stderr)
            partial.rename(library)
    return ctypes.CDLL(str(library))


@cache
def _launchers(source, names):
    # Thinc's kernels have no barriers, and each loops over the grid. So one thread can do all their work.
    launch = "launch_alone" if "gridDim" in source else "launch"
    code = "".join(
        f'extern "C" bool launch{index}(unsigned g, unsigned b, void** a)'
        f"{{ return emulation::{launch}(&kernels::{name}, g, b, a); }}\n"
        for index, name in enumerate(names)
    )
    library = _build(f"namespace kernels {{\n{source}\n}}\n{code}")
    launchers = {name: getattr(library, f"launch{index}") for index, name in enumerate(names)}
    for launcher in launchers.values():
        launcher.restype = ctypes.c_bool
    return launchers


def _convert(value, kind):
    """CuPy checks none of this. It passes Python's numbers in 64 bits, and a kernel reads as many bytes as it needs."""
    if kind == "double":
        assert isinstance(value, float), f"{value!r} is no double"
        return ctypes.c_double(value)
    if not kind.endswith("*"):
        assert type(value) in (int, np.int64), f"{value!r} is no {kind}"
        assert _INTEGERS[kind](value) == np.int64(value)
        return ctypes.c_int64(value)
    if value is None:
        return ctypes.c_void_p()
    if type(value) is not ndarray:
        raise TypeError(f"Unsupported type {type(value)}")
    element = "Int" if kind.endswith("**") else kind[:-1]
    assert element in ("void", "char") or value.dtype == _ELEMENTS[element], f"an array of {value.dtype} is no {kind}"
    return ctypes.c_void_p(value.data.ptr)


class RawModule:
    def __init__(self, *, code, name_expressions=None):
        self._source = code
        self._names = tuple(name_expressions or signatures(code))

    def compile(self):
        _launchers(self._source, self._names)

    def get_function(self, name):
        launcher = _launchers(self._source, self._names)[name]
        # A template's name has its type, as in maxout<float>.
        function, _, element = name.removesuffix(">").partition("<")
        kinds = [re.sub(r"^[TU]\b", element, kind) for kind in signatures(self._source)[function]]

        def launch(grid, block, arguments):
            values = [_convert(value, kind) for value, kind in zip(arguments, kinds, strict=True)]
            pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            assert launcher(*grid, *block, pointers), f"{name} leaves threads waiting at a barrier"

        return launch


def RawKernel(code, name):
    return RawModule(code=code).get_function(name)

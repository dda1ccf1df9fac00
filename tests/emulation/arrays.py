"""CuPy's array and its functions, computed by NumPy. Whatever CuPy refuses is refused, and so is what is not listed.

A lambda gives each function's signature in CuPy 14, which often lacks some of NumPy's arguments.
"""

from functools import wraps
from types import SimpleNamespace

import numpy as np

_SCALARS = (int, float, np.number, np.bool_)
# Each time that the host has waited for the GPU: "copy" for a blocking copy, and otherwise "synchronize".
waits = []
# The copies to the host that have been queued. Their destinations hold rubbish until the host has waited.
_queued = []


def wait(reason="synchronize"):
    waits.append(reason)
    while _queued:
        np.copyto(*_queued.pop(0))


class ndarray:
    """It is no subclass of NumPy's. `memory` is for the emulation alone."""

    __slots__ = ("memory",)
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, shape, dtype=float, order="C"):
        """Full of what would show if it were read."""
        self.memory = on_device(np.empty(shape, dtype, order)).memory
        self.memory.ravel("K").view(np.uint8).fill(0xFF)

    @property
    def T(self):
        return on_device(self.memory.T)

    @property
    def data(self):
        # CuPy would hand over the address, and the kernel would read the wrong elements.
        assert self.memory.flags.c_contiguous, "a kernel is given an array that is not contiguous"
        return SimpleNamespace(ptr=self.memory.ctypes.data)

    def __dlpack__(self, **options):
        return self.memory.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.memory.__dlpack_device__()

    def get(self, stream=None, order="C", out=None, blocking=True):
        values = self.memory.copy(order)
        if out is None:
            out = np.empty_like(values)
        _check_transfer(self, out)
        out.ravel("K").view(np.uint8).fill(0xFF)
        _queued.append((out, values))
        if blocking:
            wait("copy")
        return out

    def set(self, arr, stream=None):
        _check_transfer(self, arr)
        self.memory[...] = arr

    def fill(self, value):
        if not isinstance(value, _SCALARS) and getattr(value, "shape", None) != ():
            raise ValueError(f"non-scalar {type(value)} cannot be used for fill")
        self.memory.fill(value.memory if type(value) is ndarray else value)

    def astype(self, dtype, order="K", casting=None, subok=None, copy=True):
        if casting is not None or subok is not None:
            raise TypeError("casting and subok are not supported")
        values = self.memory.astype(dtype, order, copy=copy)
        return self if values is self.memory else on_device(values)

    def reshape(self, *shape, order="C"):
        return on_device(self.memory.reshape(*shape, order=order))

    def transpose(self, *axes):
        return on_device(self.memory.transpose(*axes))

    def __getitem__(self, index):
        index, is_advanced = _index(index)
        return _new(self.memory[index]) if is_advanced else on_device(self.memory[index])

    def __setitem__(self, index, value):
        index, is_advanced = _index(index)
        if type(value) is ndarray:
            self.memory[index] = value.memory
        elif is_advanced:
            self.memory[index] = value
        else:
            on_device(self.memory[index]).fill(value)

    def __len__(self):
        return len(self.memory)

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def __repr__(self):
        return f"<on the GPU: {self.memory!r}>"

    def __reduce__(self):
        return array, (self.get(),)

    def __deepcopy__(self, memo):
        return self.copy()

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        """As in CuPy, NumPy's functions hand over to its own."""
        if method != "__call__" or ufunc.__name__ not in FUNCTIONS:
            return NotImplemented
        if "out" in options:
            (options["out"],) = options["out"]
        return FUNCTIONS[ufunc.__name__](*inputs, **options)

    def __array_function__(self, function, types, arguments, options):
        own = (LINALG if function.__module__ == "numpy.linalg" else FUNCTIONS).get(function.__name__)
        return own(*arguments, **options) if own else NotImplemented


def on_device(values):
    """A NumPy array or scalar as a device's array, with no copy."""
    result = object.__new__(ndarray)
    result.memory = np.asarray(values)
    if result.memory.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {result.memory.dtype}")
    return result


def _new(values):
    """CuPy's results are in C's order, where NumPy's may follow their operands'."""
    return on_device(np.asarray(values, order="C"))


def _memory(value):
    if type(value) is not ndarray:
        raise TypeError(f"Unsupported type {type(value)}")
    return value.memory


def _operand(value):
    return value if isinstance(value, _SCALARS) else _memory(value)


def _check_transfer(on_gpu, on_host):
    if not isinstance(on_host, np.ndarray) or on_host.dtype != on_gpu.dtype:
        raise TypeError(f"It needs a NumPy array of {on_gpu.dtype}")
    if on_host.shape != on_gpu.shape:
        raise ValueError(f"Shape mismatch: {on_gpu.shape} and {on_host.shape}")


def _index(index):
    """NumPy's index, and whether it has arrays. Those may be on the host, and CuPy then uploads them."""
    parts = list(map(_index_part, index if type(index) is tuple else [index]))
    arrays = [np.asarray(each) for each in parts if isinstance(each, np.ndarray | list)]
    if any(each.dtype == bool for each in arrays):
        # It counts the mask's elements.
        wait("copy")
    # With an ellipsis, one element is a view too.
    return (*parts, *[...] * all(each is not ... for each in parts)), bool(arrays)


def _index_part(part):
    if type(part) is slice:
        # CuPy calls `int` on the bounds, so they may be on the GPU.
        return slice(*(each if each is None else int(each) for each in (part.start, part.stop, part.step)))
    return part.memory if type(part) is ndarray else part


def array(obj, dtype=None, copy=True, order="K", subok=False, ndmin=0, *, blocking=False):
    if type(obj) is ndarray:
        values = np.array(obj.memory, dtype, copy=copy, order=order, ndmin=ndmin)
        return obj if values is obj.memory else on_device(values)
    if isinstance(obj, list | tuple) and obj and all(type(each) is ndarray for each in obj):
        obj = [each.memory for each in obj]
    return on_device(np.array(obj, dtype, order=order, ndmin=ndmin))


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    return array(a, dtype, copy, order or "K")


def ascontiguousarray(a, dtype=None):
    values = np.ascontiguousarray(_memory(a), dtype)
    return a if values is a.memory else on_device(values)


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order)


def split(ary, indices_or_sections, axis=0):
    return list(map(on_device, np.split(_memory(ary), indices_or_sections, axis)))


def where(condition, x=None, y=None):
    return _new(np.where(_memory(condition), _operand(x), _operand(y)))


def unique(ar, return_index=False, return_inverse=False, return_counts=False, axis=None):
    # The result's size depends on the values.
    wait("copy")
    found = np.unique(_memory(ar), return_index, return_inverse, return_counts, axis)
    return tuple(map(_new, found)) if isinstance(found, tuple) else _new(found)


def scatter_add(a, slices, value):
    """`cupyx.scatter_add`, which has only the types of CUDA's `atomicAdd`."""
    if a.dtype.name not in ("int32", "uint32", "uint64", "float16", "float32", "float64"):
        raise TypeError(f"scatter_add does not support {a.dtype}")
    np.add.at(_memory(a), _index(slices)[0], asarray(value, a.dtype).memory)


def _ufunc(function):
    def call(*arguments, out=None, dtype=None, casting="same_kind"):
        if len(arguments) > function.nin:
            *arguments, out = arguments
        operands = map(_operand, arguments)
        # A GPU gives no warnings.
        with np.errstate(all="ignore"):
            if out is None:
                return _new(function(*operands, dtype=dtype, casting=casting))
            function(*operands, out=_memory(out), dtype=dtype, casting=casting)
        return out

    return call


def _routine(function, signature, *, n_arrays=1, wrap=_new):
    """`signature` returns its arguments. The first `n_arrays` must be on the GPU, and any other arrays too."""

    @wraps(signature)
    def call(*arguments, **options):
        given = signature(*arguments, **options)
        out = given.get("out")
        values = [given.pop(name) for name in signature.__code__.co_varnames[:n_arrays]]
        arrays = [list(map(_memory, each)) if isinstance(each, list | tuple) else _memory(each) for each in values]
        others = {
            name: _memory(each) if isinstance(each, ndarray | np.ndarray) else each
            for name, each in given.items()
            if each is not None or name != "dtype"
        }
        with np.errstate(all="ignore"):
            result = function(*arrays, **others)
        return wrap(result) if out is None else out

    return call


def _routines(owner, signatures, **options):
    return {
        name: _routine(getattr(owner, name), signature, **options)
        for names, signature in signatures.items()
        for name in names.split()
    }


def _with_arguments(function, *names):
    """For NumPy's functions whose arguments have no names, or other ones."""
    return lambda *arrays, **given: function(*arrays, *(given.pop(name) for name in names), **given)


_REDUCTIONS = {
    "all any max min": lambda a, axis=None, out=None, keepdims=False: locals(),
    "sum mean prod": lambda a, axis=None, dtype=None, out=None, keepdims=False: locals(),
    "var std": lambda a, axis=None, dtype=None, out=None, ddof=0, keepdims=False: locals(),
    "cumsum": lambda a, axis=None, dtype=None, out=None: locals(),
}
_OPERATORS = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide"},
    **{"mod": "remainder", "pow": "power", "and": "bitwise_and", "or": "bitwise_or", "matmul": "matmul"},
}
_COMPARISONS = {
    **{"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"},
    **{"neg": "negative", "abs": "absolute", "invert": "invert"},
}
_UFUNCS = ["abs", "exp", "log", "sqrt", "square", "tanh", "cosh", "sign", "isfinite", "isnan", "maximum", "minimum"]

FUNCTIONS = {
    **{each.__name__: each for each in (array, asarray, ascontiguousarray, empty, split, unique, where)},
    **{name: _ufunc(getattr(np, name)) for name in [*_UFUNCS, *_OPERATORS.values(), *_COMPARISONS.values()]},
    **_routines(
        np,
        {
            "zeros ones": lambda shape, dtype=float, order="C": locals(),
            "full": lambda shape, fill_value, dtype=None, order="C": locals(),
        },
        n_arrays=0,
    ),
    "arange": _routine(
        _with_arguments(np.arange, "start", "stop", "step"),
        lambda start, stop=None, step=1, dtype=None: locals(),
        n_arrays=0,
    ),
    **_routines(
        np,
        {
            **_REDUCTIONS,
            "argmax": lambda a, axis=None, dtype=None, out=None, keepdims=False: locals(),
            "clip": lambda a, a_min, a_max, out=None: locals(),
            "concatenate": lambda tup, axis=0, out=None, *, dtype=None, casting="same_kind": locals(),
            "hstack vstack": lambda tup, *, dtype=None, casting="same_kind": locals(),
            "tile": lambda A, reps: locals(),
        },
    ),
    **_routines(
        np,
        {"squeeze": lambda a, axis=None: locals(), "expand_dims": lambda a, axis: locals()},
        wrap=on_device,
    ),
    **_routines(np, {"dot outer": lambda a, b, out=None: locals()}, n_arrays=2),
    "zeros_like": lambda a, dtype=None: on_device(np.zeros_like(_memory(a), dtype)),
    "empty_like": lambda prototype, dtype=None: empty(_memory(prototype).shape, dtype or prototype.dtype),
    "pad": lambda array, pad_width, mode="constant", **kwargs: _new(np.pad(_memory(array), pad_width, mode, **kwargs)),
    "copyto": lambda dst, src, casting="same_kind": np.copyto(_memory(dst), _operand(src), casting),
    "einsum": lambda subscripts, *operands: _new(np.einsum(subscripts, *map(_memory, operands))),
    "fill_diagonal": lambda a, val, wrap=False: np.fill_diagonal(_memory(a), _operand(val), wrap),
    "append": lambda arr, values, axis=None: _new(np.append(asarray(arr).memory, asarray(values).memory, axis)),
    "delete": lambda arr, indices, axis=None: _new(np.delete(_memory(arr), asarray(indices).memory, axis)),
    "load": lambda file: on_device(np.load(file)),
    "save": lambda file, arr: np.save(file, arr.get() if type(arr) is ndarray else arr),
}
LINALG = _routines(np.linalg, {"norm": lambda x, ord=None, axis=None, keepdims=False: locals()})

METHODS = {
    **_routines(
        np.ndarray,
        {
            **_REDUCTIONS,
            "argmax": lambda a, axis=None, out=None, dtype=None, keepdims=False: locals(),
            "clip": lambda a, min=None, max=None, out=None: locals(),
        },
    ),
    **_routines(
        np.ndarray,
        {"copy flatten ravel": lambda a, order="C": locals(), "squeeze": lambda a, axis=None: locals()},
        wrap=on_device,
    ),
    "dot": FUNCTIONS["dot"],
    "swapaxes": lambda a, axis1, axis2: on_device(a.memory.swapaxes(axis1, axis2)),
    "take": lambda a, indices, axis=None: _new(a.memory.take(asarray(indices).memory, axis)),
    "view": lambda a, dtype=None: on_device(a.memory.view(dtype or a.dtype)),
}


def _add_members():
    for name, method in METHODS.items():
        setattr(ndarray, name, method)
    for name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides", "flags"):
        setattr(ndarray, name, property(lambda self, name=name: getattr(self.memory, name)))
    for name in ("item", "tolist", "tobytes", "__bool__", "__int__", "__float__", "__format__"):
        setattr(ndarray, name, lambda self, *arguments, name=name: getattr(self.get(), name)(*arguments))
    for operator, name in (_OPERATORS | _COMPARISONS).items():
        setattr(ndarray, f"__{operator}__", FUNCTIONS[name])
    for operator, name in _OPERATORS.items():
        setattr(ndarray, f"__r{operator}__", lambda self, other, call=FUNCTIONS[name]: call(other, self))
        setattr(ndarray, f"__i{operator}__", lambda self, other, call=FUNCTIONS[name]: call(self, other, out=self))


_add_members()

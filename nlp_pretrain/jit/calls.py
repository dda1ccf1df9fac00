"""Calls of kernels that are written down once, and then made again and again without Python.

A call's arguments are fixed, so whatever changes must be inside its arrays. A list of changing length is `counted`:
its length comes first, and its items follow.
"""

from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils

from .compiling import helper, kernel, source_checksum
from .simd import Code, instructions

# A call's memory holds the address of a function, and then the arguments. The function takes that memory's address
# and the number of the thread.
_CALL_WORDS, _ENTRY = 512, (types.intp, types.intp)
# Kernels raise nothing themselves, but Numba may, as with NUMBA_BOUNDSCHECK.
KERNEL_FAILED = "A kernel failed."


class Call(NamedTuple):
    memory: Any
    # Kept alive, since the memory points into them.
    arguments: tuple[Any, ...]


class Task:
    """Calls that one thread makes in turn."""

    def __init__(self, calls: Iterable[Call]) -> None:
        self._calls = list(calls)
        self.addresses = np.array([*(call.memory.ctypes.data for call in self._calls), 0], np.intp)

    def run(self) -> None:
        if not _run(self.addresses):
            raise RuntimeError(KERNEL_FAILED)


class Phase:
    """Tasks that may run at once. They are started in their order."""

    def __init__(self, tasks: Iterable[Sequence[Call]]) -> None:
        self._tasks = [Task(calls) for calls in tasks]
        self.addresses = np.array([task.addresses.ctypes.data for task in self._tasks], np.intp)


# With no runtime, Numba lets no function return a view, so this is pasted into its callers.
@njit(inline="always")
def listed(counted_list: Any) -> Any:
    return counted_list[1 : 1 + counted_list[0]]


def deferred(function: Callable[..., None]) -> Callable[..., Call]:
    """Calling the kernel only writes the call down. A first parameter named `thread` is filled in as it is made."""
    # Numba can cache a function that differs in its globals, but not a closure over another kernel.
    write = FunctionType(_write_call.__code__, globals() | {"_write": _writer_for(function)})
    write.__qualname__ = f"{function.__module__.rpartition('.')[2]}_{function.__name__}_{source_checksum(function):x}"
    compiled = kernel(write)

    def write_down(*arguments: Any) -> Call:
        call = Call(np.zeros(_CALL_WORDS, np.int64), arguments)
        compiled(*call)
        return call

    return write_down


_write: Any = None


def _write_call(memory: Any, arguments: Any) -> None:
    _write(memory, (0,), arguments)


def _writer_for(function: Callable[..., None]) -> Any:
    body, takes_thread = helper(function), function.__code__.co_varnames[0] == "thread"

    @instructions(lambda memory, index, arguments: types.void)
    def write(code: Code, memory: Any, index: Any, arguments: Any) -> None:
        context, kinds = code.context, (*[types.intp] * takes_thread, *code.kinds[2])
        entry_type = context.call_conv.get_function_type(types.void, _ENTRY)
        layout = ir.LiteralStructType([entry_type.as_pointer(), arguments.type])
        if context.get_abi_sizeof(layout) > 8 * _CALL_WORDS:
            raise TypeError(f"{function.__name__} has too many arguments.")
        entry = ir.Function(code.module, entry_type, code.module.get_unique_name("entry"))
        entry.linkage = "internal"
        inside = Code(context, ir.IRBuilder(entry.append_basic_block()), {}, None)
        address, thread = context.call_conv.decode_arguments(inside.builder, _ENTRY, entry)
        stored = inside.extract_value(inside.read(inside.inttoptr(address, layout.as_pointer()), layout), 1)
        callee = types.Dispatcher(body)
        call = context.get_function(callee, callee.get_call_type(context.typing_context, kinds, {}))
        call(inside.builder, [thread] * takes_thread + cgutils.unpack_tuple(inside.builder, stored))
        context.call_conv.return_native_none(inside.builder)
        code.write(code.pointer(0, memory, index), cgutils.make_anonymous_struct(code.builder, [entry, arguments]))

    return write


@instructions(lambda address, index: types.intp)
def address_at(code: Code, address: Any, index: Any) -> Any:
    return code.read(code.gep(code.inttoptr(address, address.type.as_pointer()), [index]), address.type)


@instructions(lambda address, thread: types.boolean)
def _make_call(code: Code, address: Any, thread: Any) -> Any:
    pointer = code.context.call_conv.get_function_type(types.void, _ENTRY).as_pointer()
    entry = code.read(code.inttoptr(address, pointer.as_pointer()), pointer)
    return code.context.call_conv.call_function(code.builder, entry, types.void, _ENTRY, [address, thread])[0].is_ok


@helper
def run_task(address: int, thread: int) -> bool:
    """Whether all its calls were made."""
    index = 0
    while address_at(address, index) and _make_call(address_at(address, index), thread):
        index += 1
    return not address_at(address, index)


@kernel
def _run(addresses: Any) -> bool:
    return run_task(np.intp(addresses.ctypes.data), 0)

"""Kernel calls that are recorded once, and then replayed without Python, much as a CUDA graph is.

A recorded call's arguments are fixed, so whatever changes between steps must be inside its arrays. A list whose length
changes is *length-prefixed*: element 0 is its length, and its items follow. An array that is made anew in each
step is passed in a `Slot`.
"""

from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .arrays import Ints
from .compiling import inlined, kernel, source_checksum
from .internals import cgutils, ir, njit, types
from .intrinsics import Builder, Value, emits_ir
from .memory import array_at
from .parallel import call_or_defer

# A call's record holds the address of an entry function, and then the arguments.
_RECORD_BYTES = 4096
# The entry function takes the record's address and the thread's index.
_ENTRY_ARG_TYPES = (types.intp, types.intp)
# Our kernels raise nothing themselves, but Numba may, for example under NUMBA_BOUNDSCHECK.
KERNEL_FAILED = "A kernel failed."


class Call(NamedTuple):
    record: Ints
    # Kept alive, since the record points into them.
    arguments: tuple[object, ...]


class CallSequence:
    """Calls that one thread makes in order."""

    def __init__(self, calls: Iterable[Call]) -> None:
        self.calls = list(calls)
        # The records' addresses, ended by 0.
        self.addresses = np.array([*(call.record.ctypes.data for call in self.calls), 0], np.intp)

    def run(self) -> None:
        if not _run(self.addresses):
            raise RuntimeError(KERNEL_FAILED)


class Phase:
    """Independent tasks for a thread pool, each a sequence of calls. They are started in order."""

    def __init__(self, tasks: Iterable[Sequence[Call]]) -> None:
        self._tasks = [CallSequence(calls) for calls in tasks]
        self._addresses = np.array([task.addresses.ctypes.data for task in self._tasks], np.intp)
        # Of the array of the tasks' addresses.
        self.address = self._addresses.ctypes.data
        self.n_tasks = len(self._tasks)


# Without its runtime, Numba lets no function return a view, so this is inlined before typing.
@njit(inline="always")
def list_items(length_prefixed: Ints) -> Ints:
    return length_prefixed[1 : 1 + length_prefixed[0]]


class ArrayRef(NamedTuple):
    """A slot, as a kernel takes it. `deref` gives the array."""

    # Empty, with the array's type and the shape of its rows.
    template: NDArray[Any]
    address_and_length: Ints


class Slot:
    """An argument of recorded calls that can be pointed at another array. Kernels must not write to that."""

    def __init__(self, dtype: DTypeLike, row_shape: tuple[int, ...] = ()) -> None:
        self.ref = ArrayRef(np.zeros((0, *row_shape), dtype), np.zeros(2, np.int64))
        self.array = self.ref.template

    @classmethod
    def of(cls, array: NDArray[Any], dtype: DTypeLike) -> "Slot":
        """For a table. Passed directly, one that is read-only would have the kernel compiled again."""
        slot = cls(dtype, array.shape[1:])
        slot.set(array)
        return slot

    def set(self, array: ArrayLike) -> None:
        template, address_and_length = self.ref
        self.array = np.ascontiguousarray(array, template.dtype)
        assert self.array.shape[1:] == template.shape[1:]
        address_and_length[:] = self.array.ctypes.data, len(self.array)


@njit(inline="always")
def deref(ref: ArrayRef) -> Any:
    return array_at(ref.template, ref.address_and_length[0], ref.address_and_length[1])


def recorded(function: Callable[..., None]) -> Callable[..., Call]:
    """Make a kernel that is not run when called, but returns a `Call` to replay.

    If its first parameter is named `thread`, callers leave that out, and it gets the index of the replaying thread.
    """
    # Numba can cache a function that differs in its globals, but not a closure over another kernel.
    fill = FunctionType(_fill_record.__code__, globals() | {"_write_record": _record_writer(function)})
    fill.__qualname__ = f"{function.__module__.rpartition('.')[2]}_{function.__name__}_{source_checksum(function):x}"
    fill_record = kernel(fill)

    def record(*arguments: object) -> Call:
        call = Call(np.zeros(_RECORD_BYTES // 8, np.int64), arguments)
        call_or_defer(fill_record, call.record, arguments)
        return call

    return record


# Each copy of `_fill_record` has its own.
_write_record: Any = None


def _fill_record(record: Ints, arguments: tuple[object, ...]) -> None:
    _write_record(record, (0,), arguments)


def _record_writer(function: Callable[..., None]) -> Any:
    """An intrinsic that emits the kernel's entry function, and writes its address and the arguments to a record."""
    body = inlined(function)
    takes_thread = function.__code__.co_varnames[0] == "thread"

    @emits_ir(lambda record, index, arguments: types.void)
    def write_record(builder: Builder, record: Value, index: Value, arguments: Value) -> None:
        context = builder.context
        entry_type = context.call_conv.get_function_type(types.void, _ENTRY_ARG_TYPES)
        record_type = ir.LiteralStructType([entry_type.as_pointer(), arguments.type])
        if context.get_abi_sizeof(record_type) > _RECORD_BYTES:
            raise TypeError(f"{function.__name__} has too many arguments.")

        entry = ir.Function(builder.module, entry_type, builder.module.get_unique_name("entry"))
        entry.linkage = "internal"
        inside = Builder(context, ir.IRBuilder(entry.append_basic_block()))
        address, thread = context.call_conv.decode_arguments(inside.ir_builder, _ENTRY_ARG_TYPES, entry)
        stored = inside.read(inside.inttoptr(address, record_type.as_pointer()), record_type)
        values = inside.unpack(inside.extract_value(stored, 1))
        arg_types = list(builder.arg_types[2])
        if takes_thread:
            values.insert(0, thread)
            arg_types.insert(0, types.intp)
        callee = context.typing_context.resolve_value_type(body)
        signature = callee.get_call_type(context.typing_context, tuple(arg_types), {})
        context.get_function(callee, signature)(inside.ir_builder, values)
        context.call_conv.return_native_none(inside.ir_builder)

        contents = cgutils.make_anonymous_struct(builder.ir_builder, [entry, arguments])
        builder.write(builder.pointer(0, record, index), contents)

    return write_record


@emits_ir(lambda address, index: types.intp)
def address_at(builder: Builder, address: Value, index: Value) -> Value:
    """Element `index` of the array of addresses that starts at `address`."""
    return builder.read(builder.gep(builder.inttoptr(address, address.type.as_pointer()), [index]), address.type)


@emits_ir(lambda address, thread: types.boolean)
def _replay(builder: Builder, address: Value, thread: Value) -> Value:
    """Make the call whose record is at `address`. Returns whether it succeeded."""
    convention = builder.context.call_conv
    pointer_type = convention.get_function_type(types.void, _ENTRY_ARG_TYPES).as_pointer()
    entry = builder.read(builder.inttoptr(address, pointer_type.as_pointer()), pointer_type)
    status, _ = convention.call_function(builder.ir_builder, entry, types.void, _ENTRY_ARG_TYPES, [address, thread])
    return status.is_ok


@inlined
def replay_sequence(address: int, thread: int) -> bool:
    """Make a `CallSequence`'s calls, until one fails. Returns whether all succeeded."""
    index = 0
    while address_at(address, index) and _replay(address_at(address, index), thread):
        index += 1
    return not address_at(address, index)


@kernel
def _run(addresses: Ints) -> bool:
    return replay_sequence(np.intp(addresses.ctypes.data), 0)

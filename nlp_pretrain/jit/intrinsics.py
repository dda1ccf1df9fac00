"""Defining functions for kernels by emitting LLVM IR, and the Numba types of SIMD vectors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from .internals import cgutils, intrinsic, ir, models, register_model, types
from .target import LANES

# A value in LLVM IR, and its type there.
Value: TypeAlias = ir.Value
LlvmType: TypeAlias = ir.Type
I32 = ir.IntType(32)


class VectorType(types.Type):
    """The Numba type of a vector of `LANES` elements."""

    def __init__(self, element: types.Type, llvm_element: LlvmType) -> None:
        self.element = element
        self.llvm = ir.VectorType(llvm_element, LANES)
        super().__init__(f"{element} x {LANES}")


register_model(VectorType)(lambda manager, vector_type: models.PrimitiveModel(manager, vector_type, vector_type.llvm))
FLOATS = VectorType(types.float32, ir.FloatType())
UINTS = VectorType(types.uint32, I32)
BOOLS = VectorType(types.boolean, ir.IntType(1))


def emits_ir(result_type_of: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *values)` into a function that kernels can call.

    `result_type_of` maps the arguments' Numba types to the result's.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def type_call(typing_context: Any, *arg_types: Any) -> Any:
            def generate(context: Any, ir_builder: Any, signature: Any, packed: Sequence[Value]) -> Value:
                builder = Builder(context, ir_builder, arg_types, signature.return_type)
                result = emit(builder, *cgutils.unpack_tuple(ir_builder, packed[0]))
                return context.get_dummy_value() if result is None else result

            return result_type_of(*arg_types)(types.StarArgTuple.from_types(arg_types)), generate

        type_call.__name__ = emit.__name__
        type_call.__doc__ = emit.__doc__
        return intrinsic(type_call)

    return define


class Builder:
    """llvmlite's `IRBuilder`, with Numba's context and the Numba types of the arguments and the result.

    A `position` is an argument's index in the call, by which its Numba type is found.
    """

    def __init__(self, context: Any, ir_builder: Any, arg_types: Sequence[Any] = (), result_type: Any = None) -> None:
        self.context = context
        self.ir_builder = ir_builder
        self.arg_types = arg_types
        self.result_type = result_type

    def __getattr__(self, name: str) -> Any:
        return getattr(self.ir_builder, name)

    def dtype(self, position: int) -> np.dtype[Any]:
        return np.dtype(self.arg_types[position].dtype.name)

    def element_vector_type(self, position: int) -> LlvmType:
        """A vector of `LANES` of an array's elements."""
        return ir.VectorType(self.context.get_data_type(self.arg_types[position].dtype), LANES)

    def array_struct(self, position: int, array: Value) -> Any:
        """Numba's descriptor of an array, with its `data`, `shape`, `nitems` and `itemsize`."""
        return self.context.make_array(self.arg_types[position])(self.context, self.ir_builder, array)

    def unpack(self, packed: Value) -> list[Value]:
        return cgutils.unpack_tuple(self.ir_builder, packed)

    def pointer(self, position: int, array: Value, index: Value) -> Value:
        """The address of `array[index]`. The index is a tuple, and is the argument after the array."""
        array_type = self.arg_types[position]
        if array_type.layout != "C":
            raise TypeError("A kernel's arrays must be contiguous.")
        typed = zip(self.unpack(index), self.arg_types[position + 1], strict=True)
        indices = [self.context.cast(self.ir_builder, value, value_type, types.intp) for value, value_type in typed]
        struct = self.array_struct(position, array)
        return cgutils.get_item_pointer(self.context, self.ir_builder, array_type, struct, indices)

    def row_length(self, position: int, array: Value) -> Value:
        return self.unpack(self.array_struct(position, array).shape)[-1]

    def read(self, pointer: Value, llvm_type: LlvmType) -> Value:
        """An unaligned load."""
        return self.ir_builder.load(self.bitcast(pointer, llvm_type.as_pointer()), align=1, typ=llvm_type)

    def write(self, pointer: Value, value: Value) -> None:
        """An unaligned store."""
        self.ir_builder.store(value, self.bitcast(pointer, value.type.as_pointer()), align=1)

    def splat(self, scalar: Value) -> Value:
        """A vector with the scalar in every lane."""
        vector = self.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, I32(0))
        return self.shuffle_vector(vector, vector, UINTS.llvm(None))

    def as_vector(self, position: int, value: Value, vector_type: VectorType) -> Value:
        """An argument that is either such a vector, or a scalar to convert and splat."""
        own_type = self.arg_types[position]
        if own_type == vector_type:
            return value
        return self.splat(self.context.cast(self.ir_builder, value, own_type, vector_type.element))

    @contextmanager
    def loop_without_unrolling(self, count: Value) -> Iterator[Value]:
        """`for index in range(count)`, for a count of 1 or more. Unrolling would spill registers."""
        before = self.block
        body = self.append_basic_block()
        after = self.append_basic_block()
        self.branch(body)
        self.position_at_end(body)
        index = self.phi(count.type)
        yield index
        next_index = self.add(index, count.type(1))
        index.add_incoming(count.type(0), before)
        index.add_incoming(next_index, self.block)
        rule = self.module.add_metadata(["llvm.loop.unroll.disable"])
        # LLVM requires a loop's metadata node to be its own first operand.
        node = ir.MDValue(self.module, [], name=str(len(self.module.metadata)))
        node.operands = node, rule
        self.cbranch(self.icmp_signed("<", next_index, count), body, after).set_metadata("llvm.loop", node)
        self.position_at_end(after)

    def call_llvm(self, name: str, result_type: LlvmType, *arguments: Value) -> Value:
        """Call the intrinsic `llvm.<name>`."""
        function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
        return self.call(cgutils.get_or_insert_function(self.module, function_type, f"llvm.{name}"), arguments)

"""Vectors of `LANES` floats or 32-bit words, as values in kernels. LLVM maps them to any processor's registers.

They take the usual operators, with each other or with a number.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .target import LANES

_I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, element: Any, llvm_element: Any) -> None:
        self.element, self.llvm = element, ir.VectorType(llvm_element, LANES)
        super().__init__(f"{element} x {LANES}")


register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))
FLOATS, WORDS = Vector(types.float32, ir.FloatType()), Vector(types.uint32, _I32)
FLAGS = Vector(types.boolean, ir.IntType(1))


def instructions(result_of: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Make a function for kernels out of one that emits LLVM's code. `result_of` maps types to the result's."""

    def define(emit: Callable[..., Any]) -> Any:
        def type_call(typing_context: Any, *kinds: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                code = Code(context, builder, dict(enumerate(kinds)), signature.return_type)
                result = emit(code, *cgutils.unpack_tuple(builder, packed[0]))
                return context.get_dummy_value() if result is None else result

            return result_of(*kinds)(types.StarArgTuple.from_types(kinds)), generate

        type_call.__name__, type_call.__doc__ = emit.__name__, emit.__doc__
        return intrinsic(type_call)

    return define


class Code:
    """LLVM's builder, and the Numba types of the arguments by their position."""

    def __init__(self, context: Any, builder: Any, kinds: dict[int, Any], result: Any) -> None:
        self.context, self.builder, self.kinds, self.result = context, builder, kinds, result

    def __getattr__(self, name: str) -> Any:
        return getattr(self.builder, name)

    def pointer(self, position: int, array: Any, index: Any) -> Any:
        """The index is the next argument."""
        kind, context = self.kinds[position], self.context
        if kind.layout != "C":
            raise TypeError("A kernel's arrays must be contiguous.")
        places = zip(cgutils.unpack_tuple(self.builder, index), self.kinds[position + 1], strict=True)
        indices = [context.cast(self.builder, place, own, types.intp) for place, own in places]
        view = context.make_array(kind)(context, self.builder, array)
        return cgutils.get_item_pointer(context, self.builder, kind, view, indices)

    def row_length(self, position: int, array: Any) -> Any:
        view = self.context.make_array(self.kinds[position])(self.context, self.builder, array)
        return cgutils.unpack_tuple(self.builder, view.shape)[-1]

    def read(self, pointer: Any, kind: Any) -> Any:
        return self.builder.load(self.bitcast(pointer, kind.as_pointer()), align=1, typ=kind)

    def write(self, pointer: Any, value: Any) -> None:
        self.builder.store(value, self.bitcast(pointer, value.type.as_pointer()), align=1)

    def spread(self, scalar: Any) -> Any:
        vector = self.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, _I32(0))
        return self.shuffle_vector(vector, vector, WORDS.llvm(None))

    def vector(self, position: int, value: Any, kind: Vector) -> Any:
        own = self.kinds[position]
        return value if own == kind else self.spread(self.context.cast(self.builder, value, own, kind.element))

    @contextmanager
    def rolled_loop(self, count: Any) -> Iterator[Any]:
        """A loop of one turn or more that LLVM may not unroll, which would spill registers."""
        before, body, after = self.block, self.append_basic_block(), self.append_basic_block()
        self.branch(body)
        self.position_at_end(body)
        index = self.phi(count.type)
        yield index
        following = self.add(index, count.type(1))
        index.add_incoming(count.type(0), before)
        index.add_incoming(following, self.block)
        rule = self.module.add_metadata(["llvm.loop.unroll.disable"])
        # A loop's metadata starts with itself.
        node = ir.MDValue(self.module, [], name=str(len(self.module.metadata)))
        node.operands = node, rule
        self.cbranch(self.icmp_signed("<", following, count), body, after).set_metadata("llvm.loop", node)
        self.position_at_end(after)

    def call_llvm(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.call(cgutils.get_or_insert_function(self.module, kind, f"llvm.{name}"), arguments)


def _define_operator(function: Any, for_floats: Any, for_words: Any, is_test: bool = False) -> None:
    def kind_of(first: Any, second: Any) -> Any:
        return next((each for each in (first, second) if isinstance(each, Vector)), None)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        code, kind = Code(context, builder, dict(enumerate(signature.args)), None), kind_of(*signature.args)
        name, *how = for_floats if kind == FLOATS else for_words
        return getattr(builder, name)(*how, *(code.vector(place, value, kind) for place, value in enumerate(values)))

    type_callable(function)(lambda _: lambda a, b: kind_of(a, b) and (FLAGS if is_test else kind_of(a, b)))
    for pair in [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]:
        lower_builtin(function, *pair)(generate)


for _name in ("add", "sub", "mul"):
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _define_operator(_function, [f"f{_name}"], [_name])
_define_operator(operator.truediv, ["fdiv"], None)
_define_operator(operator.xor, None, ["xor"])
_define_operator(operator.rshift, None, ["lshr"])
_define_operator(operator.lshift, None, ["shl"])
for _function, _sign in [(operator.gt, ">"), (operator.ge, ">="), (operator.eq, "==")]:
    _define_operator(_function, ["fcmp_ordered", _sign], ["icmp_unsigned", _sign], is_test=True)


@instructions(lambda value: FLOATS)
def floats(code: Code, value: Any) -> Any:
    """A number in every lane, or the floats that have these words' bits."""
    return code.bitcast(value, FLOATS.llvm) if code.kinds[0] == WORDS else code.vector(0, value, FLOATS)


@instructions(lambda value: WORDS)
def words(code: Code, value: Any) -> Any:
    """A number in every lane, or these floats' bits."""
    return code.bitcast(value, WORDS.llvm) if code.kinds[0] == FLOATS else code.vector(0, value, WORDS)


@instructions(lambda: WORDS)
def lane_numbers(code: Code) -> Any:
    return WORDS.llvm(list(range(LANES)))


@instructions(lambda flags, first, second: first if isinstance(first, Vector) else second)
def where(code: Code, flags: Any, first: Any, second: Any) -> Any:
    return code.select(flags, code.vector(1, first, code.result), code.vector(2, second, code.result))


@instructions(lambda vector: FLOATS)
def magnitude(code: Code, vector: Any) -> Any:
    return code.call_llvm(f"fabs.v{LANES}f32", FLOATS.llvm, vector)


@instructions(lambda vector: FLOATS)
def square_root(code: Code, vector: Any) -> Any:
    return code.call_llvm(f"sqrt.v{LANES}f32", FLOATS.llvm, vector)


@instructions(lambda first, second: WORDS)
def larger(code: Code, first: Any, second: Any) -> Any:
    return code.select(code.icmp_unsigned(">", first, second), first, second)


@instructions(lambda vector: FLOATS)
def alternate_totals(code: Code, vector: Any) -> Any:
    """Lanes 0, 1, 4, 5 and so on get their total, and the others get theirs."""
    for distance in (1, 4, 8)[: LANES.bit_length() - 2]:
        others = WORDS.llvm([lane ^ distance for lane in range(LANES)])
        vector = code.fadd(vector, code.shuffle_vector(vector, vector, others))
    return vector


def _fold(code: Code, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for shift in reversed(range(LANES.bit_length() - 1)):
        others = WORDS.llvm([lane ^ (1 << shift) for lane in range(LANES)])
        vector = combine(vector, code.shuffle_vector(vector, vector, others))
    return code.extract_element(vector, _I32(0))


@instructions(lambda vector: types.float32)
def total(code: Code, vector: Any) -> Any:
    return _fold(code, vector, code.fadd)


@instructions(lambda vector: vector.element)
def greatest(code: Code, vector: Any) -> Any:
    compare = code.fcmp_ordered if code.kinds[0] == FLOATS else code.icmp_unsigned
    return _fold(code, vector, lambda first, second: code.select(compare(">", first, second), first, second))

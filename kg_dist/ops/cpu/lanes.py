"""Many floats at a time, for Numba.

Numba's own vectoriser does badly on routing's short parts (25 floats by default), so the kernels spell out
their vectors. They are generic LLVM vectors: split over as many registers as they need, and right on any processor.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES, WIDE_LANES = 8, 16
_FLOAT, _INDEX = ir.FloatType(), ir.IntType(32)


class _LanesType(types.Type):
    def __init__(self, count: int) -> None:
        self.vector = ir.VectorType(_FLOAT, count)
        super().__init__(name=f"kg_dist_lanes_{count}")


_lanes, wide_lanes = _LanesType(LANES), _LanesType(WIDE_LANES)


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.vector)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, of: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), of.as_pointer())


def call(builder: Any, name: str, arguments: Any) -> Any:
    vector = arguments[0].type
    kind = ir.FunctionType(vector, [vector] * len(arguments))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{vector.count}f32"), arguments
    )


def shuffle(builder: Any, left: Any, right: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_INDEX, len(picks)), picks))


def _loading(lanes: _LanesType) -> Any:
    """From a contiguous float32 array and a flat offset. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, lanes.vector), align=4)

    return intrinsic(lambda typing_context, array, offset: (lanes(array, types.intp), generate))


load, load_wide = _loading(_lanes), _loading(wide_lanes)


@intrinsic
def load_like(typing_context: Any, model: Any, array: Any, offset: Any) -> Any:
    """As `load`, of as many floats as `model` has lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[1]).data
        return builder.load(builder.bitcast(builder.gep(data, [arguments[2]]), model.vector.as_pointer()), align=4)

    return model(model, array, types.intp), generate


def zeros(count: int) -> Any:
    """A function that gives that many lanes of 0, as a model for `like` and `load_like`."""
    lanes = _LanesType(count)
    return intrinsic(lambda typing_context: (lanes(), lambda *_: ir.Constant(lanes.vector, None)))


@intrinsic
def store(typing_context: Any, array: Any, offset: Any, value: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments, value.vector), align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, value), generate


def first_lanes(builder: Any, count: Any) -> Any:
    positions = ir.Constant(ir.VectorType(_INDEX, WIDE_LANES), list(range(WIDE_LANES)))
    return builder.icmp_signed("<", positions, spread(builder, builder.trunc(count, _INDEX), positions.type))


def _call_masked(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.{name}.v{WIDE_LANES}f32.p0")
    return builder.call(function, arguments)


def masked_load(builder: Any, address: Any, mask: Any) -> Any:
    return _call_masked(builder, "load", wide_lanes.vector, [address, _INDEX(4), mask, wide_lanes.vector(None)])


@intrinsic
def load_first(typing_context: Any, array: Any, offset: Any, count: Any) -> Any:
    """As `load_wide`, but it reads at most `count` floats. The other lanes are 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, wide_lanes.vector)
        return masked_load(builder, address, first_lanes(builder, arguments[2]))

    return wide_lanes(array, types.intp, types.intp), generate


@intrinsic
def store_first(typing_context: Any, array: Any, offset: Any, count: Any, value: Any) -> Any:
    """The reverse of `load_first`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, mask = (
            _address(context, builder, signature, arguments, value.vector),
            first_lanes(builder, arguments[2]),
        )
        _call_masked(builder, "store", ir.VoidType(), [arguments[3], address, _INDEX(4), mask])
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp, wide_lanes), generate


@intrinsic
def item(typing_context: Any, array: Any, offset: Any) -> Any:
    """One element. Indexing would also test for a negative offset, which costs more than the load."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.load(builder.gep(data, [arguments[1]]))

    return array.dtype(array, types.intp), generate


def spread(builder: Any, scalar: Any, vector: Any) -> Any:
    first = builder.insert_element(ir.Constant(vector, ir.Undefined), scalar, _INDEX(0))
    return shuffle(builder, first, first, [0] * vector.count)


def _splatting(lanes: _LanesType) -> Any:
    """One number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return spread(builder, arguments[0], lanes.vector)

    return intrinsic(lambda typing_context, scalar: (lanes(types.float32), generate))


splat, splat_wide = _splatting(_lanes), _splatting(wide_lanes)


@intrinsic
def like(typing_context: Any, model: Any, scalar: Any) -> Any:
    """One number in as many lanes as `model` has."""
    return model(model, types.float32), lambda context, builder, _, values: spread(builder, values[1], model.vector)


@intrinsic
def fma(typing_context: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend, in one instruction where the processor has it."""
    return left(left, left, left), lambda context, builder, _, arguments: call(builder, "fmuladd", arguments)


@intrinsic
def prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    """Ask for the cache line at a flat offset, which may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INDEX, _INDEX, _INDEX])
        for_reading, to_keep, as_data = _INDEX(0), _INDEX(3), _INDEX(1)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, for_reading, to_keep, as_data])
        return context.get_dummy_value()

    return types.none(array, types.intp), generate


@intrinsic
def if_less(typing_context: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then if left < right else otherwise`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return left(left, left, left, left), generate


@intrinsic
def where_less(typing_context: Any, left: Any, right: Any) -> Any:
    """A number whose bit i says whether left < right in lane i."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", *arguments), ir.IntType(left.vector.count))
        return builder.zext(bits, ir.IntType(64))

    return types.uint64(left, left), generate


@intrinsic
def power_of_two(typing_context: Any, exponents: Any) -> Any:
    """For whole exponents from -126 to 127."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = exponents.vector
        # Beside 2^23, a float's last bits are its whole part.
        biased = builder.fadd(arguments[0], ir.Constant(vector, [2.0**23 + 127] * vector.count))
        integers = ir.VectorType(_INDEX, vector.count)
        bits = builder.shl(builder.bitcast(biased, integers), ir.Constant(integers, [23] * vector.count))
        return builder.bitcast(bits, vector)

    return exponents(exponents), generate


def _lane_by_lane(name: str) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call(builder, name, arguments)

    return intrinsic(lambda typing_context, value: (value(value), generate))


def _across_lanes(join: Callable[[Any, Any, Any], Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        joined = arguments[0]
        while half := joined.type.count // 2:
            low, high = list(range(half)), list(range(half, 2 * half))
            joined = join(builder, shuffle(builder, joined, joined, low), shuffle(builder, joined, joined, high))
        return builder.extract_element(joined, _INDEX(0))

    return intrinsic(lambda typing_context, value: (types.float32(value), generate))


absolute = _lane_by_lane("fabs")
square_root = _lane_by_lane("sqrt")
nearest_whole = _lane_by_lane("rint")
total = _across_lanes(lambda builder, left, right: builder.fadd(left, right))
largest = _across_lanes(
    lambda builder, left, right: builder.select(builder.fcmp_ordered("<", left, right), right, left)
)


def _define_operator(python_operator: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(typing_context: Any, left: Any, right: Any) -> Any:
        return left(left, left), lambda context, builder, _, arguments: getattr(builder, instruction)(*arguments)

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares this signature with the lambda's
        return (lambda left, right: apply(left, right)) if left == right and isinstance(left, _LanesType) else None

    overload(python_operator)(choose)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")

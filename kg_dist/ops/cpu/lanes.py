"""Eight or sixteen floats at a time, for Numba.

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


_lanes, _wide_lanes = _LanesType(LANES), _LanesType(WIDE_LANES)


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.vector)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, of: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), of.as_pointer())


def _call(builder: Any, name: str, arguments: Any) -> Any:
    vector = arguments[0].type
    kind = ir.FunctionType(vector, [vector] * len(arguments))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{vector.count}f32"), arguments
    )


def _shuffle(builder: Any, left: Any, right: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_INDEX, len(picks)), picks))


def _loading(lanes: _LanesType) -> Any:
    """From a contiguous float32 array and a flat offset. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, lanes.vector), align=4)

    return intrinsic(lambda typing_context, array, offset: (lanes(array, types.intp), generate))


load, load_wide = _loading(_lanes), _loading(_wide_lanes)


@intrinsic
def store(typing_context: Any, array: Any, offset: Any, value: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments, value.vector), align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, value), generate


@intrinsic
def item(typing_context: Any, array: Any, offset: Any) -> Any:
    """One element. Indexing would also test for a negative offset, which costs more than the load."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.load(builder.gep(data, [arguments[1]]))

    return array.dtype(array, types.intp), generate


def _spread(builder: Any, scalar: Any, vector: Any) -> Any:
    first = builder.insert_element(ir.Constant(vector, ir.Undefined), scalar, _INDEX(0))
    return _shuffle(builder, first, first, [0] * vector.count)


def _splatting(lanes: _LanesType) -> Any:
    """One number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _spread(builder, arguments[0], lanes.vector)

    return intrinsic(lambda typing_context, scalar: (lanes(types.float32), generate))


splat, splat_wide = _splatting(_lanes), _splatting(_wide_lanes)


@intrinsic
def like(typing_context: Any, model: Any, scalar: Any) -> Any:
    """One number in as many lanes as `model` has."""
    return model(model, types.float32), lambda context, builder, _, values: _spread(builder, values[1], model.vector)


@intrinsic
def fma(typing_context: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend, in one instruction where the processor has it."""
    return left(left, left, left), lambda context, builder, _, arguments: _call(builder, "fmuladd", arguments)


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
        return _call(builder, name, arguments)

    return intrinsic(lambda typing_context, value: (value(value), generate))


def _across_lanes(join: Callable[[Any, Any, Any], Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        joined = arguments[0]
        while half := joined.type.count // 2:
            low, high = list(range(half)), list(range(half, 2 * half))
            joined = join(builder, _shuffle(builder, joined, joined, low), _shuffle(builder, joined, joined, high))
        return builder.extract_element(joined, _INDEX(0))

    return intrinsic(lambda typing_context, value: (types.float32(value), generate))


absolute = _lane_by_lane("fabs")
nearest_whole = _lane_by_lane("rint")
total = _across_lanes(lambda builder, left, right: builder.fadd(left, right))
largest = _across_lanes(
    lambda builder, left, right: builder.select(builder.fcmp_ordered("<", left, right), right, left)
)


@intrinsic
def totals(typing_context: Any, values: Any) -> Any:
    """From a tuple of eight vectors, the vector of their sums: a third of the work of eight `total` calls."""
    within_halves = ([0, 2, 8, 10, 4, 6, 12, 14], [1, 3, 9, 11, 5, 7, 13, 15])
    across_halves = ([0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15])

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = cgutils.unpack_tuple(builder, arguments[0], LANES)
        for first, second in (within_halves, within_halves, across_halves):
            sums = [
                builder.fadd(_shuffle(builder, left, right, first), _shuffle(builder, left, right, second))
                for left, right in zip(sums[::2], sums[1::2], strict=True)
            ]
        return sums[0]

    return _lanes(types.UniTuple(_lanes, LANES)), generate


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

"""Tiles for Numba: sixteen rows of sixteen floats, which stay in registers.

Each function is straight-line code. As loops over sizes that are unknown at compile time, they would spend more on
addresses than on arithmetic. Offsets are flat, and bounds are not checked.
"""

from collections.abc import Callable, Iterable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kg_dist.ops.cpu.lanes import WIDE_LANES, call, first_lanes, masked_load, shuffle, spread, wide_lanes

TILE = WIDE_LANES * WIDE_LANES
_tile, _VECTOR, _ROWS = types.UniTuple(wide_lanes, WIDE_LANES), wide_lanes.vector, range(WIDE_LANES)


def _pointers(context: Any, builder: Any, kind: Any, array: Any, offset: Any, step: Any) -> list[Any]:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [offset])
    return [
        builder.gep(first, [builder.mul(offset.type(step) if isinstance(step, int) else step, offset.type(row))])
        for row in _ROWS
    ]


def _as_vector(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, _VECTOR.as_pointer())


def _packed(builder: Any, rows: Iterable[Any]) -> Any:
    return cgutils.pack_array(builder, list(rows))


def _loading(step: int, read: Callable[[Any, Any], Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = _pointers(context, builder, signature.args[0], arguments[0], arguments[1], step)
        return _packed(builder, (read(builder, pointer) for pointer in pointers))

    return intrinsic(lambda typing_context, array, offset: (_tile(array, types.intp), generate))


load_tile = _loading(WIDE_LANES, lambda builder, pointer: builder.load(_as_vector(builder, pointer), align=4))
splat_rows = _loading(1, lambda builder, pointer: spread(builder, builder.load(pointer), _VECTOR))
"""Each of sixteen floats fills a row."""


@intrinsic
def gather_tile(typing_context: Any, array: Any, offset: Any, count: Any, starts: Any, first: Any) -> Any:
    """Row i has at most `count` floats from `offset + starts[first + i]` on, and then zeros."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        base, mask = (
            _pointers(context, builder, array, arguments[0], arguments[1], 0)[0],
            first_lanes(builder, arguments[2]),
        )
        rows = (
            builder.gep(base, [builder.load(at)])
            for at in _pointers(context, builder, starts, arguments[3], arguments[4], 1)
        )
        return _packed(builder, (masked_load(builder, _as_vector(builder, row), mask) for row in rows))

    return _tile(array, types.intp, types.intp, starts, types.intp), generate


@intrinsic
def store_tile(typing_context: Any, array: Any, offset: Any, step: Any, tile: Any) -> Any:
    """step: from row to row."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = _pointers(context, builder, array, *arguments[:3])
        for pointer, row in zip(pointers, cgutils.unpack_tuple(builder, arguments[3]), strict=True):
            builder.store(row, _as_vector(builder, pointer), align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp, _tile), generate


@intrinsic
def zero_tile(typing_context: Any) -> Any:
    return _tile(), lambda context, builder, *_: _packed(builder, [_VECTOR(None)] * WIDE_LANES)


@intrinsic
def fma_tile(typing_context: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend. `right` may be one vector, which then serves every row."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = (
            cgutils.unpack_tuple(builder, value) if kind == _tile else [value] * WIDE_LANES
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        return _packed(builder, (call(builder, "fmuladd", terms) for terms in zip(*rows, strict=True)))

    return _tile(_tile, right, _tile), generate


@intrinsic
def add_weighted_rows(typing_context: Any, weights: Any, tile: Any, addend: Any) -> Any:
    """The vector `addend`, plus the sum of the rows of weights * tile."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = [arguments[2], *[_VECTOR(None)] * 3]  # With one, each product would wait for the one before.
        for row, pair in enumerate(zip(*(cgutils.unpack_tuple(builder, each) for each in arguments[:2]), strict=True)):
            sums[row % 4] = call(builder, "fmuladd", [*pair, sums[row % 4]])
        return builder.fadd(builder.fadd(*sums[:2]), builder.fadd(*sums[2:]))

    return wide_lanes(_tile, _tile, wide_lanes), generate


@intrinsic
def row_totals(typing_context: Any, tile: Any) -> Any:
    """The vector of the rows' sums, for a fraction of the work of sixteen `total` calls."""
    within_quarters = [quarter + lane for quarter in (0, 4, 8, 12) for lane in (0, 2, 16, 18)], 1
    across_quarters = [quarter + lane for quarter in (0, 8, 16, 24) for lane in range(4)], 4

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = cgutils.unpack_tuple(builder, arguments[0], WIDE_LANES)
        for first, gap in (within_quarters, within_quarters, across_quarters, across_quarters):
            second = [lane + gap for lane in first]
            sums = [
                builder.fadd(shuffle(builder, left, right, first), shuffle(builder, left, right, second))
                for left, right in zip(sums[::2], sums[1::2], strict=True)
            ]
        return sums[0]

    return wide_lanes(_tile), generate

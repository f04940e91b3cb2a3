"""Matrix products in blocks that stay in registers, for kernels that use each block before it leaves the cache.

A float of the result is the sum of its products in order, wherever it lies. So equal columns give equal results.
"""

from typing import Any

from numba.core import config
from numba.core.codegen import get_host_cpu_features

from kg_dist.ops.caching import compiled
from kg_dist.ops.cpu.compiling import Floats, helper
from kg_dist.ops.cpu.lanes import WIDE_LANES, fma, item, like, load_like, splat_wide, store, zeros

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
ROWS = 6
PANEL = 4 * WIDE_LANES if "+avx512f" in _FEATURES else WIDE_LANES
"""The columns of a block. With its rows, they fill three quarters of the processor's vector registers."""
panel, _two_vectors = zeros(PANEL), zeros(2 * WIDE_LANES)

View = tuple[Floats, int, int, int]
"""A matrix in a flat array: its first offset, and the steps from row to row and from column to column."""


@helper
def _add_outer(sums: Any, left: Floats, at: int, row_step: int, right: Floats, right_at: int) -> Any:
    """Adds to `sums`, a tuple of ROWS vectors, the product of one column of `left` and one row of `right`."""
    columns = load_like(sums[0], right, right_at)
    return (
        fma(like(columns, item(left, at)), columns, sums[0]),
        fma(like(columns, item(left, at + row_step)), columns, sums[1]),
        fma(like(columns, item(left, at + 2 * row_step)), columns, sums[2]),
        fma(like(columns, item(left, at + 3 * row_step)), columns, sums[3]),
        fma(like(columns, item(left, at + 4 * row_step)), columns, sums[4]),
        fma(like(columns, item(left, at + 5 * row_step)), columns, sums[5]),
    )


@helper
def _first_block(model: Any, array: Floats, at: int, step: int, adds: bool) -> Any:
    if not adds:
        return model, model, model, model, model, model
    return (
        load_like(model, array, at), load_like(model, array, at + step), load_like(model, array, at + 2 * step),
        load_like(model, array, at + 3 * step), load_like(model, array, at + 4 * step),
        load_like(model, array, at + 5 * step),
    )  # fmt: skip


@helper
def _store_block(array: Floats, at: int, step: int, block: Any) -> None:
    store(array, at, block[0])
    store(array, at + step, block[1])
    store(array, at + 2 * step, block[2])
    store(array, at + 3 * step, block[3])
    store(array, at + 4 * step, block[4])
    store(array, at + 5 * step, block[5])


@helper
def multiply_columns(zero: Any, result: View, left: View, right: View, rows: int, depth: int, adds: bool) -> None:
    """result = left @ right, for as many columns as `zero` has lanes. adds: to what the result holds.

    The rows are rounded up to whole blocks. Only `left` may have gaps between its columns.
    """
    (target, to, step, _), (source, at, row_step, depth_step) = result, left
    for row in range(0, rows, ROWS):
        sums = _first_block(zero, target, to + row * step, step, adds)
        for k in range(depth):
            sums = _add_outer(
                sums, source, at + row * row_step + k * depth_step, row_step, right[0], right[1] + k * right[2]
            )
        _store_block(target, to + row * step, step, sums)


@helper
def _multiply_three_vectors(result: View, left: View, right: View, rows: int, depth: int, adds: bool) -> None:
    """As `multiply_columns`. LLVM takes vectors apart unless their lanes are a power of two."""
    (target, to, step, _), (source, at, row_step, depth_step), rest = result, left, 2 * WIDE_LANES
    for row in range(0, rows, ROWS):
        sums = _first_block(_two_vectors(), target, to + row * step, step, adds)
        others = _first_block(splat_wide(0.0), target, to + row * step + rest, step, adds)
        for k in range(depth):
            column, given = at + row * row_step + k * depth_step, right[1] + k * right[2]
            sums = _add_outer(sums, source, column, row_step, right[0], given)
            others = _add_outer(others, source, column, row_step, right[0], given + rest)
        _store_block(target, to + row * step, step, sums)
        _store_block(target, to + row * step + rest, step, others)


@compiled(error_model="numpy", _nrt=False)
def multiply_matrices(result: View, left: View, right: View, rows: int, depth: int, columns: int, adds: bool) -> None:
    """As `multiply_columns`, for any number of columns that fills whole wide vectors."""
    column = 0
    while column < columns:
        some, others = (result[0], result[1] + column, result[2], 1), (right[0], right[1] + column, right[2], 1)
        if columns - column >= PANEL:
            multiply_columns(panel(), some, left, others, rows, depth, adds)
            column += PANEL
        elif columns - column == 3 * WIDE_LANES:
            _multiply_three_vectors(some, left, others, rows, depth, adds)
            column = columns
        else:
            multiply_columns(splat_wide(0.0), some, left, others, rows, depth, adds)
            column += WIDE_LANES

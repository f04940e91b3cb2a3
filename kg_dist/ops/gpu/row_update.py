"""The row update on GPUs. It finds equal positions by sorting, so the host need not learn how many are distinct."""

import triton
import triton.language as tl
from torch import Tensor

from kg_dist.ops.reference.row_update import DECAY, EPSILON, RowOptimiser

_DECAY, _EPSILON = tl.constexpr(DECAY), tl.constexpr(EPSILON)


def update_rows(optimiser: RowOptimiser, positions: Tensor, gradients: Tensor, rate: float | Tensor) -> None:
    rows, mean_squares, is_bounded = optimiser
    count, width = gradients.shape
    rising, order = positions.int().sort(stable=True)  # A radix sort takes half the passes for half the bits.
    update_row[(count,)](
        rows, rows if mean_squares is None else mean_squares, rising, order, gradients.contiguous(),
        count, rate if isinstance(rate, Tensor) else rows.new_full((), rate),
        ADAPTIVE=mean_squares is not None, BOUNDED=is_bounded, WIDTH=width,
        SPAN=triton.next_power_of_2(width), num_warps=1,
    )  # fmt: skip


@triton.jit(do_not_specialize=["count"])
def update_row(
    rows: tl.tensor, mean_squares: tl.tensor, positions: tl.tensor, order: tl.tensor, gradients: tl.tensor,
    count: tl.tensor, rate: tl.tensor, ADAPTIVE: tl.constexpr, BOUNDED: tl.constexpr, WIDTH: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:  # fmt: skip
    """positions: [count], rising; order: [count], the gradient of each. The first of equal positions does the work.

    Those of -1 come first, and so equal what stands in for the position before the first.
    """
    place, cells = tl.program_id(0), tl.arange(0, SPAN)
    row, inside = tl.load(positions + place).to(tl.int64), cells < WIDTH
    if row != tl.load(positions + place - 1, mask=place > 0, other=-1):
        step = tl.zeros([SPAN], dtype=tl.float32)
        while tl.load(positions + place, mask=place < count, other=-1) == row:
            step += tl.load(gradients + tl.load(order + place) * WIDTH + cells, mask=inside, other=0.0)
            place += 1
        if ADAPTIVE:
            before = tl.load(mean_squares + row)
            square = tl.sum(step * step, axis=0) / WIDTH
            after = tl.where(before == 0, square, before + (1 - _DECAY) * (square - before))
            after = tl.where(square == 0, before, after)
            tl.store(mean_squares + row, after)
            step = step / (tl.sqrt(after) + _EPSILON)
        moved = tl.load(rows + row * WIDTH + cells, mask=inside, other=0.0) - tl.load(rate) * step
        if BOUNDED:
            moved = moved / tl.maximum(tl.sqrt(tl.sum(moved * moved, axis=0)), 1.0)
        tl.store(rows + row * WIDTH + cells, moved, mask=inside)

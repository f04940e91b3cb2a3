"""The row update on CPUs, in one visit to each row."""

import numpy as np
from numba import prange
from torch import Tensor

from kg_dist.ops.cpu.compiling import (
    ROWS_AHEAD,
    Floats,
    Ids,
    add_row,
    floats,
    kernel,
    match_torch_threads,
    positions_within,
    prefetch_row,
    row_product,
)
from kg_dist.ops.cpu.lanes import prefetch
from kg_dist.ops.reference.row_update import DECAY, EPSILON, RowOptimiser


def update_rows(optimiser: RowOptimiser, positions: Tensor, gradients: Tensor, rate: float | Tensor) -> None:
    match_torch_threads()
    rows, mean_squares, is_bounded = optimiser
    places = positions_within(positions, len(rows), lowest=-1)
    # The positions come as one rising run from each worker, which a stable sort only has to merge.
    order = np.argsort(places, kind="stable")
    state = floats(rows.new_empty(0) if mean_squares is None else mean_squares)
    _update(floats(rows), state, is_bounded, places[order], order, floats(gradients), np.float32(float(rate)))


@kernel
def _update(
    rows: Floats, mean_squares: Floats, is_bounded: bool, positions: Ids, order: Ids, gradients: Floats,
    rate: np.float32,
) -> None:  # fmt: skip
    """positions: [n], rising; order: [n], the gradient of each. The first of equal positions does the work."""
    count, width = gradients.shape
    for job in prange(count):
        place = np.int64(job)
        row, gradient = positions[place], order[place]
        coming = positions[min(place + ROWS_AHEAD, count - 1)]
        prefetch(mean_squares, coming)
        prefetch_row(rows, coming)
        if row < 0 or (place and positions[place - 1] == row):
            continue
        other = place + 1
        while other < count and positions[other] == row:
            add_row(gradients, gradient, np.float32(1.0), gradients, order[other])
            other += 1

        factor = -rate
        if len(mean_squares):
            square, mean = row_product(gradients, gradient, gradients, gradient) / np.float32(width), mean_squares[row]
            if square != 0:
                mean = square if mean == 0 else mean + np.float32(1 - DECAY) * (square - mean)
            mean_squares[row] = mean
            factor /= np.sqrt(mean) + np.float32(EPSILON)
        add_row(rows, row, factor, gradients, gradient)
        if is_bounded:
            length = np.sqrt(row_product(rows, row, rows, row))
            if length > 1:
                for j in range(width):
                    rows[row, j] /= length

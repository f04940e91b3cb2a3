"""One optimiser step on some entity rows, as its formula. Its cost is free of the table's size."""

from typing import NamedTuple

import torch
from torch import Tensor

DECAY = 0.99
EPSILON = 1e-8


class RowOptimiser(NamedTuple):
    rows: Tensor
    """[entities, width]"""
    mean_squares: Tensor | None
    """[entities], for RMSprop with one running mean per row, started at its first gradient. None for SGD."""
    is_bounded: bool
    """Whether a row is scaled back to length 1 if it is longer."""


def within_unit_length(vectors: Tensor) -> Tensor:
    """vectors: [n, width], each scaled back to length 1 if it is longer."""
    return vectors / vectors.norm(dim=1, keepdim=True).clamp(min=1)


def update_rows(optimiser: RowOptimiser, positions: Tensor, gradients: Tensor, rate: float | Tensor) -> None:
    """positions: [n]; gradients: [n, width], which are used up. Those of equal positions are added first.

    A position of -1 stands for none.
    """
    rows, mean_squares, is_bounded = optimiser
    gradients, positions = gradients.masked_fill(positions[:, None] < 0, 0), positions.clamp(min=0)
    # Equal positions all get the same result, so that no shape depends on how many are distinct.
    places = torch.searchsorted(positions.sort().values, positions)
    steps = torch.zeros_like(gradients).index_add_(0, places, gradients).index_select(0, places)
    if mean_squares is not None:
        squares, before = steps.square().mean(dim=1), mean_squares[positions]
        after = torch.where(before == 0, squares, before.lerp(squares, 1 - DECAY))
        # A row fetched for nothing, as when its margin is met, counts as untouched.
        after = torch.where(squares == 0, before, after)
        mean_squares.index_copy_(0, positions, after)
        steps /= after.sqrt()[:, None] + EPSILON
    moved = rows.index_select(0, positions) - rate * steps
    rows.index_copy_(0, positions, within_unit_length(moved) if is_bounded else moved)

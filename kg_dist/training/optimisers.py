"""Optimisers for entity rows. They touch only the rows of the step, so its cost is free of the table's size."""

import torch
from torch import Tensor


class RowSgd:
    def __init__(self, rows: Tensor) -> None:
        self._rows = rows
        self.state: dict[str, Tensor] = {}
        """Tensors with one entry per row, which a checkpoint must keep."""

    def step(self, positions: Tensor, gradients: Tensor, rate: float) -> None:
        """positions: [n], distinct; gradients: [n, width], which are used up."""
        self._rows.index_add_(0, positions, gradients.mul_(-rate))


class RowRmsProp(RowSgd):
    """RMSprop with one running mean square per row, started at the row's first gradient."""

    _DECAY = 0.99
    _EPSILON = 1e-8

    def __init__(self, rows: Tensor) -> None:
        super().__init__(rows)
        self.state["mean_squares"] = rows.new_zeros(len(rows))

    def step(self, positions: Tensor, gradients: Tensor, rate: float) -> None:
        squares = gradients.norm(dim=1).square() / gradients.shape[1]
        before = self.state["mean_squares"][positions]
        after = torch.where(before == 0, squares, before.lerp(squares, 1 - self._DECAY))
        # A row fetched for nothing, as when its margin is met, counts as untouched.
        after = torch.where(squares == 0, before, after)
        self.state["mean_squares"][positions] = after
        self._rows.index_add_(0, positions, gradients.mul_((-rate / (after.sqrt() + self._EPSILON))[:, None]))


def rate_factor(progress: float, decay_share: float) -> float:
    """1, then falling in a line to 0 over the last `decay_share` of training. `progress` runs from 0 to 1."""
    return min(1.0, (1 - progress) / decay_share) if decay_share else 1.0

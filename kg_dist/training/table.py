"""A table of entity rows, of which each worker owns one range of ids."""

from typing import NamedTuple

import torch
from torch import Tensor

from kg_dist.training.group import Group


def shard_range(count: int, rank: int, workers: int) -> tuple[int, int]:
    return count * rank // workers, count * (rank + 1) // workers


class Request(NamedTuple):
    """Who asked whom for which rows. Gradients go back the same way."""

    asked: list[int]
    """How many rows this worker asked of each owner."""
    served: list[int]
    """How many rows each worker asked of this one."""
    positions: Tensor
    """Where the served rows lie in this worker's shard."""


class ShardedTable:
    """`fetch`, `lookup` and `collect` are collective: every worker calls them, with no ids if it needs none."""

    def __init__(self, group: Group, count: int, rows: Tensor) -> None:
        """rows: [stop - start, width], this worker's range of the `count` entities."""
        self.group, self.count, self.rows = group, count, rows
        self.start, self.stop = shard_range(count, group.rank, group.size)
        starts = [shard_range(count, rank, group.size)[0] for rank in range(group.size)]
        self._bounds = torch.tensor([*starts, count], device=group.device)

    def fetch(self, ids: Tensor) -> tuple[Tensor, Request]:
        """ids: [n], distinct and rising; returns a copy of their rows [n, width]."""
        one_each = [1] * self.group.size
        counts = torch.searchsorted(ids, self._bounds).diff()
        asked, served = counts.tolist(), self.group.exchange(counts, one_each, one_each).tolist()
        positions = self.group.exchange(ids, asked, served) - self.start
        rows = self.group.exchange(self.rows.index_select(0, positions), served, asked)
        return rows, Request(asked, served, positions)

    def lookup(self, ids: Tensor) -> Tensor:
        """ids: [n], in any order and with repeats; returns [n, width]."""
        distinct, inverse = ids.to(self.group.device).unique(return_inverse=True)
        return self.fetch(distinct)[0].index_select(0, inverse)

    def collect(self, request: Request, gradients: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gradients [n, width] of fetched rows to their owners.

        Gives the distinct positions [m] in this shard that anybody fetched, and their summed gradients [m, width].
        """
        received = self.group.exchange(gradients, request.asked, request.served)
        if self.group.size == 1:
            return request.positions, received
        positions, inverse = request.positions.unique(return_inverse=True)
        return positions, received.new_zeros(len(positions), received.shape[1]).index_add_(0, inverse, received)

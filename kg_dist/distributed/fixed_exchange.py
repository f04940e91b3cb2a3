"""Fetches rows and returns their gradients in buffers of fixed size, so that no worker waits to learn a count."""

from typing import NamedTuple

import torch
from torch import Tensor

from kg_dist.distributed.table import ShardedTable, shard_bounds

_HEADROOM, _SPARE_ROWS = 1.2, 64


class Route(NamedTuple):
    positions: Tensor
    """Where the rows that this worker served lie in its shard, or -1 for an empty place."""
    sources: Tensor | None
    """[workers * capacity]: which of this worker's fetched rows each place of its requests stands for."""
    largest: Tensor
    """The most rows that any worker wanted from one owner. Beyond the capacity, the fetched rows are wrong."""


class FixedExchange:
    """`fetch` and `collect` are collective. All workers must have the same capacity."""

    def __init__(self, table: ShardedTable) -> None:
        self._table, self._group = table, table.group
        self._bounds = shard_bounds(table.group, table.count)
        self.capacity = 1
        """The rows that one worker can ask of another."""

    def grow_capacity(self, largest: int) -> None:
        self.capacity = min(int(_HEADROOM * largest) + _SPARE_ROWS, -(-self._table.count // self._group.size))

    def fetch(self, ids: Tensor, count: Tensor) -> tuple[Tensor, Route]:
        """ids: [n], of which the first `count` are real, distinct and rising. Returns their rows [n, width]."""
        table, numbers = self._table, torch.arange(len(ids), device=ids.device)
        if self._group.size == 1:
            return table.rows.index_select(0, ids), Route(ids.masked_fill(numbers >= count, -1), None, count * 0)
        bounds = torch.searchsorted(ids.masked_fill(numbers >= count, table.count), self._bounds)
        places = bounds[:-1, None] + torch.arange(self.capacity, device=ids.device)
        sources = places.clamp(max=len(ids) - 1)
        wanted = (ids[sources] - self._bounds[:-1, None]).masked_fill(places >= bounds[1:, None], -1)
        # Each request also carries its sender's largest, so that all workers learn of an overflow together.
        requests = self._swapped(torch.cat([wanted, bounds.diff().amax().expand(len(wanted), 1)], dim=1))
        positions = requests[:, :-1].flatten()
        shard = table.rows if len(table.rows) else table.rows.new_zeros(1, table.width)
        received = self._swapped(shard.index_select(0, positions.clamp(min=0)))
        owners = torch.searchsorted(bounds[1:-1].contiguous(), numbers, right=True)
        rows = received.index_select(
            0, owners * self.capacity + (numbers - bounds[owners]).clamp(max=self.capacity - 1)
        )
        return rows, Route(positions, sources.flatten(), requests[:, -1].amax())

    def collect(self, route: Route, gradients: Tensor) -> Tensor:
        """gradients: [n, width], of the fetched rows. Returns one for each of the route's positions."""
        return gradients if route.sources is None else self._swapped(gradients.index_select(0, route.sources))

    def _swapped(self, tensor: Tensor) -> Tensor:
        sizes = [len(tensor) // self._group.size] * self._group.size
        return self._group.exchange(tensor, sizes, sizes)

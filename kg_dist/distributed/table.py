"""A table of entity rows, of which each worker owns one range of ids."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from kg_dist.distributed.group import Group
from kg_dist.distributed.vectors import Vectors
from kg_dist.store.graph import shard_range


class Request(NamedTuple):
    """Who asks whom for which rows."""

    asked: list[int]
    """How many rows this worker asks of each owner."""
    served: list[int]
    """How many rows each worker asks of this one."""
    positions: Tensor
    """Where the served rows lie in this worker's shard."""


class ShardedTable(Vectors):
    """Every worker calls the methods, with no ids if it needs none."""

    def __init__(self, group: Group, count: int, rows: Tensor) -> None:
        """rows: [stop - start, width], this worker's range of the `count` entities. They may lie on the host."""
        super().__init__(group, count, rows.shape[1])
        self.rows = rows

    @classmethod
    def empty(cls, group: Group, count: int, width: int, allocate: Callable[[int, int], Tensor] | None = None) -> Self:
        """allocate: makes the rows, by default on the group's device."""
        allocate = allocate or partial(torch.empty, device=group.device)
        start, stop = shard_range(count, group.rank, group.size)
        return cls(group, count, allocate(stop - start, width))

    @classmethod
    def holding(cls, vectors: Vectors) -> Self:
        table = cls.empty(vectors.group, vectors.count, vectors.width)
        for first, block in vectors.blocks():
            table.rows[table.span(first, first + len(block))] = block
        return table

    def span(self, first: int, stop: int) -> slice:
        """Where those ids lie in this shard."""
        return slice(first - self.start, stop - self.start)

    def blocks(self) -> Iterator[tuple[int, Tensor]]:
        ranges = self.block_ranges()
        return ((first, self.rows[self.span(first, stop)].to(self.group.device)) for first, stop in ranges)

    def take(self, ids: Tensor) -> Tensor:
        asked, served, positions = self.request(ids.to(self.rows.device))
        return self.group.exchange(self.rows.index_select(0, positions), served, asked).to(self.group.device)

    def lookup(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        is_at_hand = self.group.size == 1 and self.rows.device.type == self.group.device.type
        return (self.rows, ids.to(self.group.device)) if is_at_hand else super().lookup(ids)

    def starts(self) -> Tensor:
        """[workers + 1]: the first id of each worker's range, and then `count`."""
        firsts = [shard_range(self.count, rank, self.group.size)[0] for rank in range(self.group.size)]
        return torch.tensor([*firsts, self.count], device=self.rows.device)

    def request(self, ids: Tensor) -> Request:
        """ids: [n], distinct and rising, on the rows' device."""
        group, one_each = self.group, [1] * self.group.size
        if group.size == 1:
            return Request([len(ids)], [len(ids)], ids)
        counts = torch.searchsorted(ids, self.starts()).diff()
        asked, served = counts.tolist(), group.exchange(counts, one_each, one_each).tolist()
        return Request(asked, served, group.exchange(ids, asked, served) - self.start)

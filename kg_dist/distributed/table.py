"""A table of entity rows, of which each worker owns one range of ids."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor

from kg_dist.distributed.group import Group
from kg_dist.distributed.vectors import Vectors
from kg_dist.store.graph import even_share


class Request(NamedTuple):
    """Who asked whom for which rows. Gradients go back the same way."""

    asked: list[int]
    """How many rows this worker asked of each owner."""
    served: list[int]
    """How many rows each worker asked of this one."""
    positions: Tensor
    """Where the served rows lie in this worker's shard."""


class ShardedTable(Vectors):
    """Every worker calls the methods, with no ids if it needs none."""

    def __init__(self, group: Group, count: int, rows: Tensor) -> None:
        """rows: [stop - start, width], this worker's range of the `count` entities."""
        super().__init__(group, count, rows.shape[1])
        self.rows = rows
        starts = [even_share(count, rank, group.size)[0] for rank in range(group.size)]
        self._bounds = torch.tensor([*starts, count], device=group.device)

    @classmethod
    def empty(cls, group: Group, count: int, width: int) -> Self:
        start, stop = even_share(count, group.rank, group.size)
        return cls(group, count, torch.empty(stop - start, width, device=group.device))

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
        return ((first, self.rows[self.span(first, stop)]) for first, stop in self.block_ranges())

    def take(self, ids: Tensor) -> Tensor:
        return self.fetch(ids)[0]

    def lookup(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        return (self.rows, ids.to(self.group.device)) if self.group.size == 1 else super().lookup(ids)

    def fetch(self, ids: Tensor) -> tuple[Tensor, Request]:
        """ids: [n], distinct and rising; returns a copy of their rows [n, width]."""
        asked = served = [len(ids)]
        if self.group.size > 1:
            one_each, counts = [1] * self.group.size, torch.searchsorted(ids, self._bounds).diff()
            # The one moment of a step at which the host waits for its GPU.
            asked, served = torch.stack([counts, self.group.exchange(counts, one_each, one_each)]).tolist()
        positions = self.group.exchange(ids, asked, served) - self.start
        rows = self.group.exchange(self.rows.index_select(0, positions), served, asked)
        return rows, Request(asked, served, positions)

    def collect(self, request: Request, gradients: Tensor) -> Tensor:
        """Return the gradients [n, width] of fetched rows to their owners. Gives one for each of the positions."""
        return self.group.exchange(gradients, request.asked, request.served)

"""A table of entity rows, of which each worker owns one range of ids."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from kg_dist.distributed.group import Group
from kg_dist.distributed.vectors import Vectors
from kg_dist.store.graph import shard_range


class Request(NamedTuple):
    """Who asked whom for which rows. Gradients go back the same way."""

    asked: list[int]
    """How many rows this worker asked of each owner."""
    served: list[int]
    """How many rows each worker asked of this one."""
    positions: Tensor
    """Where the served rows lie in this worker's shard."""


def shard_bounds(group: Group, count: int) -> Tensor:
    """[workers + 1]: the first id of each worker's range, and then `count`."""
    starts = [shard_range(count, rank, group.size)[0] for rank in range(group.size)]
    return torch.tensor([*starts, count], device=group.device)


def plan_requests(group: Group, count: int, id_lists: Sequence[Tensor]) -> list[Request]:
    """Collective. For several fetches from a table of `count` rows, in the two exchanges that one would take.

    Each list is distinct and rising.
    """
    if group.size == 1:
        return [Request([len(ids)], [len(ids)], ids) for ids in id_lists]
    bounds, one_each = shard_bounds(group, count), [1] * group.size
    counts = torch.stack([torch.searchsorted(ids, bounds).diff() for ids in id_lists], dim=1)
    asked, served = torch.stack([counts, group.exchange(counts, one_each, one_each)]).cpu()
    by_owner = zip(*(ids.split(sizes) for ids, sizes in zip(id_lists, asked.T.tolist(), strict=True)), strict=True)
    sent = torch.cat([ids for lists in by_owner for ids in lists])
    positions = group.exchange(sent, asked.sum(dim=1).tolist(), served.sum(dim=1).tolist()) - bounds[group.rank]
    pieces = positions.split(served.flatten().tolist())
    return [
        Request(asked[:, at].tolist(), served[:, at].tolist(), torch.cat(pieces[at :: len(id_lists)]))
        for at in range(len(id_lists))
    ]


class ShardedTable(Vectors):
    """Every worker calls the methods, with no ids if it needs none."""

    def __init__(self, group: Group, count: int, rows: Tensor) -> None:
        """rows: [stop - start, width], this worker's range of the `count` entities."""
        super().__init__(group, count, rows.shape[1])
        self.rows = rows

    @classmethod
    def empty(cls, group: Group, count: int, width: int) -> Self:
        start, stop = shard_range(count, group.rank, group.size)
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

    def fetch(self, ids: Tensor, request: Request | None = None) -> tuple[Tensor, Request]:
        """ids: [n], distinct and rising; returns a copy of their rows [n, width]. request: if it was planned ahead."""
        group = self.group
        asked, served, positions = request = request or plan_requests(group, self.count, [ids])[0]
        if group.size == 1 or group.device.type != "cpu":
            return group.exchange(self.rows.index_select(0, positions), served, asked), request
        rows, wanted = self.rows.new_empty(len(ids), self.width), positions.split(served)
        outgoing = [
            self.rows.index_select(0, some[: 0 if rank == group.rank else None]) for rank, some in enumerate(wanted)
        ]
        with group.swapping(outgoing, incoming := rows.split(asked)):
            torch.index_select(self.rows, 0, wanted[group.rank], out=incoming[group.rank])
        return rows, request

    def collect(self, request: Request, gradients: Tensor) -> Tensor:
        """Return the gradients [n, width] of fetched rows to their owners. Gives one for each of the positions."""
        return self.group.exchange(gradients, request.asked, request.served)

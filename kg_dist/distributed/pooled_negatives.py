"""Shared negatives under an encoder. Each worker encodes its share, or adding workers would not divide that cost."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from kg_dist.distributed.group import Group
from kg_dist.store.graph import shard_range


class PooledNegatives:
    def __init__(self, group: Group, count: int) -> None:
        ranges = [shard_range(count, rank, group.size) for rank in range(group.size)]
        self.mine = slice(*ranges[group.rank])
        self._group, self._sizes = group, [stop - start for start, stop in ranges]
        self._copies = [self._sizes[group.rank]] * group.size

    def positions(self, entities: Tensor, negatives: Tensor) -> Tensor:
        """entities: [n], rising, those encoded here; negatives: [count]. Returns their positions in `join`'s result.

        The loss knows an answer among the negatives by its position, so one that is encoded here keeps that position.
        """
        positions = torch.searchsorted(entities, negatives)
        is_here = pad(entities, (0, 1), value=-1)[positions] == negatives
        return torch.where(is_here, positions, len(entities) + torch.arange(len(negatives), device=negatives.device))

    def join(self, vectors: Tensor, positions: Tensor) -> Tensor:
        """Collective, and so is its backward pass. From [n, width] to [n + count, width], ending in all negatives."""
        return _Join.apply(vectors, positions[self.mine], self._group, self._copies, self._sizes)


class _Join(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, mine: Tensor, group: Group, copies: list[int], sizes: list[int]) -> Tensor:
        ctx.route = mine, group, copies, sizes
        return torch.cat([vectors, group.exchange(vectors[mine].repeat(group.size, 1), copies, sizes)])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradients: Tensor) -> tuple[Tensor, None, None, None, None]:
        mine, group, copies, sizes = ctx.route
        own, pooled = gradients.split([len(gradients) - sum(sizes), sum(sizes)])
        return own.index_add(0, mine.repeat(group.size), group.exchange(pooled, sizes, copies)), None, None, None, None

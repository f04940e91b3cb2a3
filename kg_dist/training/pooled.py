"""Shared negatives under the router. Each worker routes its part of them, or adding workers would not divide that."""

import torch
from torch import Tensor

from kg_dist.store.graph import even_share
from kg_dist.training.group import Group


class PooledNegatives:
    def __init__(self, group: Group, count: int) -> None:
        ranges = [even_share(count, rank, group.size) for rank in range(group.size)]
        self.mine = slice(*ranges[group.rank])
        self._group, self._sizes = group, [stop - start for start, stop in ranges]
        self._copies = [self._sizes[group.rank]] * group.size

    def places(self, entities: Tensor, negatives: Tensor) -> Tensor:
        """entities: [n], rising, those routed here; negatives: [count]. Returns their places in what `join` gives.

        The objective knows an answer among the negatives by its place, so one that is routed here keeps that place.
        """
        places = torch.searchsorted(entities, negatives)
        is_here = torch.cat([entities, entities.new_tensor([-1])])[places] == negatives
        return torch.where(is_here, places, len(entities) + torch.arange(len(negatives)))

    def join(self, vectors: Tensor, places: Tensor) -> Tensor:
        """Collective. vectors: [n, width]; returns [n + count, width], a leaf that ends with all the negatives."""
        vectors = vectors.detach()
        offered = vectors[places[self.mine]].repeat(self._group.size, 1)
        return torch.cat([vectors, self._group.exchange(offered, self._copies, self._sizes)]).requires_grad_()

    def part(self, gradients: Tensor, places: Tensor) -> Tensor:
        """Collective. From the gradients [n + count, width] of what `join` gave to those [n, width] of the vectors."""
        own, pooled = gradients.split([len(gradients) - len(places), len(places)])
        returned = self._group.exchange(pooled, self._sizes, self._copies)
        return own.index_add_(0, places[self.mine].repeat(self._group.size), returned)

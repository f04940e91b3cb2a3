"""Neighbour sampling: which of an entity's stored neighbours its encoder is given."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from kg_dist.graph.adjacency import Adjacency
from kg_dist.graph.blocks import Neighbours


class NeighbourSampler(ABC):
    name: ClassVar[str]

    def __init__(self, adjacency: Adjacency, fanout: int) -> None:
        self.adjacency = adjacency
        self._fanout = fanout

    def sample(self, entities: Tensor, seed: int | None = None, excluded: Tensor | None = None) -> Neighbours:
        """entities: [n], distinct and rising. Their sampled neighbours come in stored order.

        With a seed they are drawn from each whole list without replacement; without one they are its first.
        excluded: ids of edges that are taken out of the sample, and not replaced.
        """
        offsets, neighbours, relation_ids = self.adjacency
        starts = offsets.index_select(0, entities).long()
        counts = degrees = offsets.index_select(0, entities + 1) - starts
        edges = self._sample_edges(entities, starts, degrees, seed, excluded) if degrees.any() else starts[:0]
        if excluded is not None:
            counts = torch.searchsorted(edges, starts + degrees) - torch.searchsorted(edges, starts)
        filled = torch.arange(self._fanout, device=entities.device) < counts[:, None]

        def padded(by_edge: Tensor) -> Tensor:
            lists = torch.full(filled.shape, -1, device=entities.device)
            return lists.masked_scatter_(filled, by_edge.index_select(0, edges).long())

        return Neighbours(padded(neighbours), None if relation_ids is None else padded(relation_ids))

    @abstractmethod
    def _sample_edges(
        self, entities: Tensor, starts: Tensor, degrees: Tensor, seed: int | None, excluded: Tensor | None
    ) -> Tensor:
        """Rising edge ids: min(degree, fanout) for each entity, less the excluded."""


class TorchSampler(NeighbourSampler):
    """Works wherever torch does, on the device that holds the adjacency."""

    name = "torch"

    def _sample_edges(
        self, entities: Tensor, starts: Tensor, degrees: Tensor, seed: int | None, excluded: Tensor | None
    ) -> Tensor:
        device, longest = entities.device, int(degrees.max())
        slots = torch.arange(min(longest, self._fanout), device=device)
        if seed is not None and longest > self._fanout:
            random = torch.Generator(device).manual_seed(seed)
            keys = torch.rand(len(entities), longest, generator=random, device=device)
            keys.masked_fill_(torch.arange(longest, device=device) >= degrees[:, None], 2.0)
            slots = keys.topk(self._fanout, largest=False).indices.sort().values
        edges = (starts[:, None] + slots)[slots < degrees[:, None]]
        return edges if excluded is None else edges[~torch.isin(edges, excluded)]

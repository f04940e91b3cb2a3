"""Neighbour samplers, and the block of rows that an encoder needs for some entities."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor


class Adjacency(NamedTuple):
    """Compressed sparse columns: entity e's neighbours are `neighbours[offsets[e] : offsets[e + 1]]`."""

    offsets: Tensor
    neighbours: Tensor


class NeighbourSampler(ABC):
    name: ClassVar[str]

    def __init__(self, adjacency: Adjacency, fanout: int) -> None:
        self._adjacency = adjacency
        self._fanout = fanout

    def sample(self, entities: Tensor, seed: int | None = None) -> Tensor:
        """entities: [n], distinct and rising; returns [n, fanout] neighbours in stored order, then -1.

        With a seed they are drawn from each whole list without replacement; without one they are its first.
        """
        offsets, neighbours = self._adjacency
        starts = offsets[entities].long()
        degrees = offsets[entities + 1] - starts
        filled = torch.arange(self._fanout, device=entities.device) < degrees[:, None]
        sample = torch.full(filled.shape, -1, device=entities.device)
        if filled.any():
            sample[filled] = neighbours[self._pick_edges(entities, starts, degrees, seed)].long()
        return sample

    @abstractmethod
    def _pick_edges(self, entities: Tensor, starts: Tensor, degrees: Tensor, seed: int | None) -> Tensor:
        """Rising positions in the adjacency's `neighbours`: min(degree, fanout) for each entity."""


class TorchSampler(NeighbourSampler):
    """Works wherever torch does, on the device that holds the adjacency."""

    name = "torch"

    def _pick_edges(self, entities: Tensor, starts: Tensor, degrees: Tensor, seed: int | None) -> Tensor:
        device, longest = entities.device, int(degrees.max())
        places = torch.arange(min(longest, self._fanout), device=device)
        if seed is not None and longest > self._fanout:
            random = torch.Generator(device).manual_seed(seed)
            keys = torch.rand(len(entities), longest, generator=random, device=device)
            keys.masked_fill_(torch.arange(longest, device=device) >= degrees[:, None], 2.0)
            places = keys.topk(self._fanout, largest=False).indices.sort().values
        return (starts[:, None] + places)[places < degrees[:, None]]


class Block(NamedTuple):
    ids: Tensor
    """[rows]: the distinct entities whose rows are needed, rising."""
    centres: Tensor
    """[n]: the positions in `ids` of the entities to encode."""
    neighbours: Tensor
    """[n, fanout]: the positions in `ids` of their neighbours, or -1."""

    def to(self, device: torch.device) -> "Block":
        return Block(*(tensor.to(device) for tensor in self))


def build_block(entities: Tensor, neighbours: Tensor | None) -> Block:
    """entities: [n], distinct and rising; neighbours: [n, fanout] from a sampler, or None if the encoder has none."""
    if neighbours is None:
        return Block(entities, torch.arange(len(entities)), entities.new_empty(len(entities), 0))
    real = neighbours >= 0
    ids, positions = torch.cat([entities, neighbours[real]]).unique(return_inverse=True)
    return Block(ids, positions[: len(entities)], neighbours.masked_scatter(real, positions[len(entities) :]))

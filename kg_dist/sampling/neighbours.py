"""Neighbour samplers, and the block of rows that an encoder needs for some entities."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from kg_dist.sampling.queries import Ids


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
        starts = offsets.index_select(0, entities).long()
        degrees = offsets.index_select(0, entities + 1) - starts
        filled = torch.arange(self._fanout, device=entities.device) < degrees[:, None]
        sample = torch.full(filled.shape, -1, device=entities.device)
        if degrees.any():
            edges = self._pick_edges(entities, starts, degrees, seed)
            sample.masked_scatter_(filled, neighbours.index_select(0, edges).long())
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
    # With a -1 among them for certain, that is the first distinct id, and its position less one is -1 again.
    ids, positions = compact(np.concatenate([[-1], entities.numpy(), neighbours.numpy().ravel()]))
    centres, heard = torch.from_numpy(positions[1:] - 1).split([len(entities), neighbours.numel()])
    return Block(torch.from_numpy(ids[1:]), centres, heard.view(neighbours.shape))


def padded_lists(lists: pa.ChunkedArray, most: int) -> Tensor:
    """[lists, most]: the first of each stored list, then -1."""
    padded = pc.list_flatten(pc.list_slice(lists, 0, most, return_fixed_size_list=True)).fill_null(-1)
    return torch.tensor(padded.to_numpy(), dtype=torch.int64).view(-1, most)


def compact(ids: Ids) -> tuple[Ids, Ids]:
    """The distinct ids, rising, and each id's position among them.

    Ids have 32 bits, so each can carry its place through a plain sort, which is several times faster than an argsort.
    """
    keys = (ids << 32) | np.arange(len(ids))
    keys.sort()
    rising, is_first = keys >> 32, np.ones(len(ids), dtype=bool)
    np.not_equal(rising[1:], rising[:-1], out=is_first[1:])
    positions = np.empty_like(keys)
    positions[keys & (2**32 - 1)] = is_first.cumsum() - 1
    return rising.compress(is_first), positions

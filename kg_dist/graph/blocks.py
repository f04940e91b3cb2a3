"""A block: some entities to encode, their sampled neighbours, and the rows that both need."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kg_dist.graph.keys import high_of, low_of, pair_key
from kg_dist.graph.queries import Ids

_DENSE_RANGE = 8


class Neighbours(NamedTuple):
    """Each [seed nodes, fanout], with -1 where a list has ended."""

    entities: Tensor
    relation_ids: Tensor | None = None


class Block(NamedTuple):
    """An encoder's input, beside the rows [rows, width] that the positions refer to."""

    ids: Tensor
    """[rows]: the entity of each row."""
    seed_nodes: Tensor
    """[n]: the positions of the entities to encode."""
    neighbours: Tensor
    """[n, fanout]: the positions of their sampled neighbours, or -1 for none."""
    relation_ids: Tensor | None = None
    """[n, fanout], if the encoder `uses_relations`. With R relations, it is r for a triple (seed node, r, neighbour),
    R + r for a triple (neighbour, r, seed node), and -1 for none."""
    features: Tensor | None = None
    """[rows, features]: those of each row's entity. `LinkModel.encode` adds them."""


def build_block(entities: Tensor, neighbours: Neighbours | None) -> Block:
    """entities: [n], distinct and rising, as the block's ids will be."""
    if neighbours is None:
        return Block(entities, torch.arange(len(entities)), entities.new_empty(len(entities), 0))
    # With a -1 among them for certain, that is the first distinct id, and its position less one is -1 again.
    ids, positions = compact(np.concatenate([[-1], entities.numpy(), neighbours.entities.numpy().ravel()]))
    seed_nodes, sampled = torch.from_numpy(positions[1:] - 1).split([len(entities), neighbours.entities.numel()])
    return Block(
        torch.from_numpy(ids[1:]), seed_nodes, sampled.view(neighbours.entities.shape), neighbours.relation_ids
    )


def compact(ids: Ids) -> tuple[Ids, Ids]:
    """The distinct ids, rising, and each id's position among them.

    ids: -1 or more. They have 32 bits, so each can carry its position through a plain sort, several times faster than
    an argsort. If they lie close together, marking them in a table is faster still.
    """
    if len(ids) and (top := ids.max()) < _DENSE_RANGE * len(ids):
        shifted, places = ids + 1, np.zeros(top + 2, dtype=np.int64)
        places[shifted] = 1
        present = np.flatnonzero(places != 0)
        places[present] = np.arange(len(present))
        return present - 1, places.take(shifted)
    keys = pair_key(ids, np.arange(len(ids)))
    keys.sort()
    rising, is_first = high_of(keys), np.ones(len(ids), dtype=bool)
    np.not_equal(rising[1:], rising[:-1], out=is_first[1:])
    positions = np.empty_like(keys)
    positions[low_of(keys)] = is_first.cumsum() - 1
    return rising.compress(is_first), positions

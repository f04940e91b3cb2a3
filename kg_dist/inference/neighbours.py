"""The sampled neighbours from which an encoder makes an entity's vector."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from kg_dist.graph.blocks import Block
from kg_dist.graph.queries import Ids, with_inverses
from kg_dist.store.graph import PreparedGraph, shard_range


class Links(NamedTuple):
    """An entity's neighbours, each with one relation that links them, and whether the entity is its head."""

    neighbours: Ids
    relations: Ids
    outgoing: Ids

    def take(self, which: slice | Ids) -> "Links":
        return Links(*(column[which] for column in self))


def stored_links(graph: PreparedGraph, entities: Ids) -> dict[int, Links]:
    """Their whole lists. It reads each partition that holds some of them once."""
    parts, found = ((entities + 1) * graph.partitions - 1) // graph.entity_count, {}
    for part in np.unique(parts).tolist():
        rows = entities[parts == part] - shard_range(graph.entity_count, part, graph.partitions)[0]
        for lists in graph.neighbour_part(part).take(rows).to_pylist():
            found[lists["entity"]] = Links(*(np.array(lists[name], dtype=np.int64) for name in Links._fields))
    return found


def block_of(entities: Sequence[int], lists: Sequence[Links], fanout: int, relation_count: int) -> Block:
    """The entities' rows come first, and then those of each one's neighbours, in order."""
    is_real = np.arange(fanout) < np.array([[len(links.neighbours)] for links in lists])
    neighbours, relations, outgoing = map(np.concatenate, zip(*lists, strict=True))
    positions, relation_ids = np.full((2, *is_real.shape), -1)
    positions[is_real] = len(entities) + np.arange(len(neighbours))
    relation_ids[is_real] = with_inverses(relations, outgoing != 0, relation_count)
    columns = np.concatenate([entities, neighbours]), np.arange(len(entities)), positions, relation_ids
    return Block(*map(torch.from_numpy, columns))

"""A partition: one worker's triples for one round, as a small graph with ids of its own.

An epoch puts the blocks of stars in a random order. A partition is a stretch of the triples in that order, so any
number of workers can go on from any point.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from kg_dist.core.hashing import Purpose, generator
from kg_dist.graph.adjacency import Adjacency
from kg_dist.graph.blocks import compact
from kg_dist.graph.queries import Ids
from kg_dist.graph.search import list_entries
from kg_dist.store.graph import Triples, WeightedTriples
from kg_dist.store.stars import Lists, StarBlock, Stars


class Members(NamedTuple):
    """The entities that a partition's triples name, which are also its negatives. Each column is [members]."""

    entities: Ids
    degrees: NDArray[np.float32]
    """In the whole graph."""
    presence: NDArray[np.float64]
    """The chance that a partition of this size holds the entity."""


class Partition(NamedTuple):
    """Everywhere but in `ids`, an entity is its position there."""

    ids: Ids
    """Rising: the members and their neighbours."""
    members: Members
    triples: WeightedTriples
    """Shuffled."""
    false_triples: Triples
    adjacency: Adjacency
    """Only members have lists."""


def read_partition(stars: Stars, lists: Lists, seed: int, epoch: int, start: int, stop: int) -> Partition:
    """That stretch of the epoch, which is not empty. It reads no other blocks."""
    order = generator(seed, Purpose.STARS, epoch).permutation(len(stars.sizes))
    ends = stars.sizes[order].cumsum()
    firsts = ends - stars.sizes[order]
    needed = np.flatnonzero((firsts < stop) & (ends > np.maximum(firsts, start)))
    blocks = [_cut(stars.block(order[at]), max(0, start - firsts[at]), stop - firsts[at]) for at in needed]
    whole = StarBlock(*map(np.concatenate, zip(*blocks, strict=True)))
    del blocks

    members, which = compact(whole.entities.astype(np.int64))
    entries = np.empty(len(members), np.int64)
    entries[which] = np.arange(len(which))
    lengths, edges = list_entries(whole.list_lengths, entries, lists.longest)
    triples = np.concatenate([whole.triples, whole.false_triples], dtype=np.int64)
    ids, positions = compact(np.concatenate([members, triples[:, 0], triples[:, 2], whole.neighbours.take(edges)]))
    members, triples[:, 0], triples[:, 2], neighbours = np.split(positions, len(members) + len(triples) * np.arange(3))

    offsets = np.zeros(len(ids) + 1, np.int32)
    offsets[members + 1] = lengths
    columns = [offsets.cumsum(dtype=np.int32), neighbours.astype(np.int32)]
    columns += [whole.relation_ids.take(edges)] if lists.has_relations else []
    presence = 1 - (1 - (stop - start) / ends[-1]) ** whole.block_counts.take(entries)
    shuffled = generator(seed, Purpose.SHUFFLE, epoch, 0, start).permutation(stop - start)
    return Partition(
        ids,
        Members(members.copy(), whole.degrees.take(entries), presence),
        WeightedTriples(triples.take(shuffled, axis=0), whole.weights[shuffled] if len(whole.weights) else None),
        triples[stop - start :].copy(),
        Adjacency(*map(torch.from_numpy, columns)),
    )


def _cut(block: StarBlock, start: int, stop: int) -> StarBlock:
    """Those of its triples, with only what they need."""
    if not start and stop >= len(block.triples):
        return block
    triples = block.triples[start:stop]
    false = block.false_triples[np.isin(block.false_triples[:, ::2], triples[:, ::2]).any(axis=1)]
    kept = np.flatnonzero(np.isin(block.entities, np.concatenate([triples, false])[:, ::2]))
    lengths, edges = list_entries(block.list_lengths, kept, int(block.list_lengths.max()))
    described = (column[kept] for column in (block.entities, block.degrees, block.block_counts))
    lists = (column[edges] if len(column) else column for column in (block.neighbours, block.relation_ids))
    return StarBlock._make([triples, block.weights[start:stop], false, *described, lengths, *lists])

"""Batches whose shapes follow from their number of triples alone, so that a GPU can replay one recorded step.

The spare seed nodes repeat real ones, so an encoder meets nothing new in them. No loss refers to them or to the spare
rows, so they add no gradient.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from kg_dist.config.schema import Config
from kg_dist.graph.blocks import Block
from kg_dist.sampling.batches import Batch


class Capacities(NamedTuple):
    """The most that a batch can need, so neither ever overflows."""

    seed_nodes: int
    rows: int

    @classmethod
    def for_queries(cls, queries: int, config: Config, entity_count: int, has_false: bool) -> Self:
        train = config.train
        # Under shared negatives, a triple's two queries name the same entities.
        needed = queries + train.negatives if train.corruption == "shared" else queries * (2 + train.negatives)
        seed_nodes = min(entity_count, needed + queries * has_false)
        fanout = config.router.neighbours * config.model.encoder_traits.uses_neighbours
        return cls(seed_nodes, min(entity_count, seed_nodes * (1 + fanout)))


def compacted(ids: Tensor, capacity: int, filler: int) -> tuple[Tensor, Tensor]:
    """The distinct ids [capacity], rising and then the filler, and each id's position among them.

    The filler is above every id. It may be among them too, and then needs no room.
    """
    rising, order = ids.int().sort()
    places = pad(rising.diff() != 0, (1, 0))[: len(ids)].cumsum(0)
    distinct = ids.new_full((capacity + 1,), filler).scatter_(0, places, rising.long())
    return distinct[:capacity], torch.empty_like(places).scatter_(0, order, places)


def padded(batch: Batch, capacities: Capacities) -> Batch:
    """A batch of the host's loader, in fixed shapes."""
    ids, seed_nodes, neighbours, relation_ids, _ = batch.block
    repeated, queries = torch.arange(capacities.seed_nodes) % len(seed_nodes), len(batch.anchors)
    lists = (None if part is None else part[repeated] for part in (seed_nodes, neighbours, relation_ids))
    return batch._replace(
        block=Block._make([_filled(ids, capacities.rows, 0), *lists, None]),
        row_positions=_filled(ids if batch.row_positions is None else batch.row_positions, capacities.rows, -1),
        is_padded=True,
        refuted=None if batch.refuted is None else _filled(batch.refuted, queries, -1),
        false_answers=None if batch.false_answers is None else _filled(batch.false_answers, queries, 0),
    )


def _filled(rows: Tensor, length: int, filler: int) -> Tensor:
    return torch.cat([rows, rows.new_full((length - len(rows), *rows.shape[1:]), filler)])

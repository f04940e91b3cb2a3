"""Draws a batch on the device, in fixed shapes, from triples and a step number that are there too.

It draws by the same rules as the host's loader, but other numbers: NumPy's generators do not run on a GPU.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kg_dist.config.schema import Config
from kg_dist.core.hashing import Purpose, derived_seed
from kg_dist.distributed.transfer import to_device
from kg_dist.graph.adjacency import Adjacency
from kg_dist.graph.blocks import Block
from kg_dist.graph.options import lists_needed
from kg_dist.ops.randomness import random_bits
from kg_dist.sampling.batches import Batch, BatchLoader
from kg_dist.sampling.negatives import PartitionNegativeSampler, PopularNegativeSampler
from kg_dist.sampling.subgraphs import Subgraph
from kg_dist.store.graph import PreparedGraph, WeightedTriples
from kg_dist.training.gpu.padding import Capacities, compacted

# Each step has a stretch of this length in a stream of random numbers.
_DRAWS_PER_STEP = 2**40 + 1
_FINEST_PROBABILITY = 2**-24


class StepTriples(NamedTuple):
    """All that the host gives a step."""

    step: Tensor
    triples: Tensor
    """[n, 3]"""
    weights: Tensor | None


def can_draw_on_device(config: Config, subgraph: Subgraph, free_bytes: int) -> bool:
    """Not if it takes DGL, a search among the triples, or more than `free_bytes` of neighbour lists."""
    if config.train.typed_negatives or config.train.filtered_negatives or subgraph.false_triples is not None:
        return False
    if (sampler := subgraph.neighbours) is None:
        return True
    fits = sum(part.nbytes for part in sampler.adjacency if part is not None) <= free_bytes
    return fits and sampler.name == "torch" and not config.router.exclude_batch_edges


class DeviceLoader:
    def __init__(self, config: Config, graph: PreparedGraph, host: BatchLoader) -> None:
        """host: whose tables it copies to the device."""
        self._config, self._graph, self._device = config, graph, host.device
        self._entity_count, ids, negatives, sampler, _ = host.subgraph
        self._ids = None if ids is None else self._moved(ids)
        self._is_shared, self._count = config.train.corruption == "shared", negatives.count
        self._head_probabilities = self._moved(negatives.head_probabilities.astype(np.float32))
        self._relation_weights = None if host.relation_weights is None else self._moved(host.relation_weights)
        lists = sampler.adjacency if sampler else None
        self._adjacency = lists and Adjacency(*(part.to(host.device) for part in lists if part is not None))

        # Shared negatives must be distinct, so even a uniform draw takes one from each of as many ranges of ids.
        self._popularity: tuple[Tensor, Tensor] | None = None
        self._members: tuple[Tensor, Tensor] | None = None
        bounds = self._entity_count * np.arange(self._count + 1) // self._count
        starts, sizes = bounds[:-1], np.diff(bounds)
        if isinstance(negatives, PartitionNegativeSampler):
            starts, sizes = negatives.starts, negatives.sizes
            self._members = self._moved(negatives.table), self._moved(negatives.corrections)
        elif isinstance(negatives, PopularNegativeSampler):
            strata = negatives.strata
            starts, sizes = strata.bounds[:-1], strata.sizes
            self._popularity = self._moved(strata.popular).long(), self._moved(strata.unseen_before).long()
        elif not self._is_shared:
            starts, sizes = 0 * starts, np.full(self._count, self._entity_count)
        self._starts, self._sizes = self._moved(starts), self._moved(sizes)
        self._logq_corrections = self._moved(np.log(sizes * self._entity_count / sizes.sum(), dtype=np.float32))

    def sent(self, step: int, given: WeightedTriples) -> StepTriples:
        weights = None if given.weights is None else torch.tensor(given.weights)
        return to_device(StepTriples(torch.tensor(step), torch.from_numpy(given.triples), weights), self._device)

    def batch(self, given: StepTriples) -> Batch:
        step, sides, entity_count = given.step, 1 + self._is_shared, self._entity_count
        numbers = self._range(sides * len(given.triples))
        heads, relations, tails = given.triples[numbers // sides].unbind(dim=1)
        weights = None if given.weights is None else given.weights[numbers // sides]
        if self._is_shared:
            asks_head, bits = numbers % 2 == 1, self._bits(Purpose.NEGATIVES, step, self._range(self._count))
        else:
            bits = self._bits(
                Purpose.NEGATIVES, step, numbers[:, None] * (self._count + 1) + self._range(self._count + 1)
            )
            asks_head = (
                bits[:, -1] % int(1 / _FINEST_PROBABILITY) * _FINEST_PROBABILITY < self._head_probabilities[relations]
            )
        negatives = self._entities_at(self._starts + bits[..., : self._count] % self._sizes)
        relation_ids = relations + asks_head * self._graph.relation_count
        if self._relation_weights is not None:
            weights = self._relation_weights[relation_ids] * (1 if weights is None else weights)

        capacities = Capacities.for_queries(len(numbers), self._config, entity_count, has_false=False)
        ends = tails.where(asks_head, heads), heads.where(asks_head, tails)
        entities, positions = compacted(torch.cat([*ends, negatives.flatten()]), capacities.seed_nodes, entity_count)
        anchors, answers, drawn = positions.split([len(numbers), len(numbers), negatives.numel()])
        block = self._block(entities, capacities.rows, step)
        is_real = block.ids < entity_count
        return Batch(
            block=block._replace(ids=block.ids * is_real if self._ids is None else self._ids[block.ids * is_real]),
            anchors=anchors,
            relation_ids=relation_ids,
            answers=answers,
            negatives=drawn.view(negatives.shape),
            logq_corrections=self._members[1][negatives] if self._members else self._logq_corrections,
            weights=weights,
            triples_per_query=1 / sides,
            row_positions=block.ids.where(is_real, -1),
            is_padded=True,
        )

    def _entities_at(self, places: Tensor) -> Tensor:
        """places: in falling order of popularity, as in `StratifiedUnigramSampler.draw`."""
        if self._members:
            return self._members[0][places]
        if self._popularity is None:
            return places
        popular, unseen_before = self._popularity
        nth = places - len(popular)
        unseen = nth + torch.searchsorted(unseen_before, nth, right=True)
        return popular[places.clamp(max=len(popular) - 1)].where(nth < 0, unseen)

    def _block(self, entities: Tensor, capacity: int, step: Tensor) -> Block:
        """entities: as `compacted` gives them. The spare rows get that filler as their id too."""
        filler, fanout = self._entity_count, self._config.router.neighbours
        if not self._adjacency:
            return Block(entities, self._range(len(entities)), entities.new_empty(len(entities), 0))
        offsets, neighbours, relation_ids = self._adjacency
        entities = entities[self._range(len(entities)) % (entities < filler).sum().clamp(min=1)]
        starts = offsets[entities].long()[:, None]
        degrees, slots = offsets[(entities + 1).clamp(max=filler)][:, None] - starts, self._range(fanout)
        if self._config.router.resample:
            stored = self._range(lists_needed(self._graph, self._config).longest)
            keys = self._bits(Purpose.RESAMPLE, step, entities[:, None] * len(stored) + stored)
            slots = keys.masked_fill(stored >= degrees, -1).topk(fanout).indices.sort().values
        is_none, edges = slots >= degrees, (starts + slots).clamp(max=len(neighbours) - 1)

        def sampled(by_edge: Tensor, none: int) -> Tensor:
            return (by_edge[edges].long() if len(by_edge) else edges).masked_fill(is_none, none)

        ids, positions = compacted(torch.cat([entities, sampled(neighbours, filler).flatten()]), capacity, filler)
        seed_nodes, listed = (
            positions[: len(entities)] * (entities < filler),
            positions[len(entities) :].view(is_none.shape),
        )
        return Block(
            ids,
            seed_nodes,
            listed.masked_fill(is_none, -1),
            None if relation_ids is None else sampled(relation_ids, -1),
        )

    def _bits(self, purpose: Purpose, step: Tensor, numbers: Tensor) -> Tensor:
        return random_bits(derived_seed(self._config.seed, purpose), step * _DRAWS_PER_STEP + numbers)

    def _range(self, count: int) -> Tensor:
        return torch.arange(count, device=self._device)

    def _moved(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, device=self._device)

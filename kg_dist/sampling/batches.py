"""The loader, which turns a step's triples into all that the step needs but the parameters."""

from collections.abc import Generator, Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.config.schema import Config
from kg_dist.core.hashing import Purpose, derived_seed, hash_ids
from kg_dist.distributed.group import Group
from kg_dist.distributed.pooled_negatives import PooledNegatives
from kg_dist.distributed.table import Request, plan_requests
from kg_dist.distributed.transfer import to_device
from kg_dist.graph.blocks import Block, Neighbours, build_block, compact
from kg_dist.graph.known import KnownTriples
from kg_dist.graph.queries import Ids, Queries
from kg_dist.graph.scope import chosen_relations
from kg_dist.sampling.negatives import Corrupted, negative_sampler
from kg_dist.sampling.neighbourhoods import open_sampler
from kg_dist.sampling.prefetch import made_in_chunks, prefetched
from kg_dist.sampling.true_negatives import known_among
from kg_dist.store.graph import PreparedGraph, Triples, WeightedTriples, shard_range

_NONE = np.empty(0, np.int64)


class Batch(NamedTuple):
    """One worker's share of a step. Entities are positions among the block's seed nodes."""

    block: Block
    anchors: Tensor
    """[queries], as are the next two."""
    relation_ids: Tensor
    answers: Tensor
    negatives: Tensor
    """[n] if all queries share them, else [queries, n]."""
    logq_corrections: Tensor
    """[n] or [queries, n]: what the sampled softmax adds to the negatives' scores."""
    weights: Tensor | None = None
    """[queries]: the factor on each query's loss."""
    is_known: Tensor | None = None
    """[queries, 1 + n], with filtered negatives: whether the anchor, and each negative, is an answer in train."""
    wanted_types: Tensor | None = None
    """[queries], with typed negatives: the type that a query's negatives must have to count, or -1 for any."""
    negative_types: Tensor | None = None
    """Shaped like `negatives`."""
    refuted: Tensor | None = None
    """[m], if train has false triples: the positions of the queries that have an answer marked false, or -1."""
    false_answers: Tensor | None = None
    """[m]: one such answer for each."""
    step: int = 0
    triples_per_query: float = 1.0
    dropout_seed: int = 0
    request: Request | None = None
    """For the block's rows, if it was planned ahead."""
    row_count: Tensor | None = None
    """In a batch of fixed shapes: how many of the block's rows are real."""


class BatchLoader:
    """Batches follow from the seed and the step alone, so they may be made ahead."""

    def __init__(self, config: Config, graph: PreparedGraph, group: Group) -> None:
        self._config, self._graph, self._group = config, graph, group
        self.negatives = negative_sampler(config, graph)
        self.sampler = open_sampler(config, graph, group)
        is_pooled = group.size > 1 and self.sampler is not None and config.train.corruption == "shared"
        self.pool = PooledNegatives(group, self.negatives.count) if is_pooled else None
        self._train = KnownTriples(graph, ["train"], always_index=True) if config.train.filtered_negatives else None
        self._false = KnownTriples(graph, ["train"], always_index=True, truths=[False])
        self.relation_weights = None
        if (weight := config.train.question_weight) != 1:
            is_chosen = chosen_relations(graph, config.eval.relations)
            self.relation_weights = np.tile(np.where(is_chosen, weight, 1).astype(np.float32), 2)

    def batches(self, steps: Iterable[WeightedTriples], first_step: int) -> Generator[Batch, None, None]:
        """Collective. For a GPU, another thread prefetches them. On CPUs it would only take a core from the step."""
        batches = (self.batch(triples, step, weights) for step, (triples, weights) in enumerate(steps, first_step))
        return made_in_chunks(batches, self._with_requests) if self._group.device.type == "cpu" else prefetched(batches)

    def batch(self, triples: Triples, step: int, weights: NDArray[np.float32] | None = None) -> Batch:
        """triples: those of the whole step, which every worker is given. Returns this one's share, on its device."""
        return to_device(self.on_host(triples, step, weights), self._group.device)

    def on_host(self, triples: Triples, step: int, weights: NDArray[np.float32] | None = None) -> Batch:
        whole = self.negatives.corrupt(triples, step)
        mine = whole.shard(self._group.rank, self._group.size)
        encoded = mine._replace(negatives=mine.negatives[self.pool.mine]) if self.pool else mine
        refuted, false_ids = self._false_answers(mine.queries, step)
        entities, positions = map(torch.from_numpy, compact(np.append(encoded.entities(), false_ids)))
        count, relation_ids = len(mine.queries.anchors), mine.queries.relation_ids
        anchors, answers, negatives, false = positions.split([count, count, encoded.negatives.size, len(false_ids)])
        if self.pool:
            negatives = self.pool.positions(entities, torch.from_numpy(mine.negatives))
        return Batch(
            block=build_block(entities, self._neighbours(entities, triples, whole, step)),
            anchors=anchors,
            relation_ids=torch.from_numpy(relation_ids),
            answers=answers,
            negatives=negatives.view(mine.negatives.shape),
            logq_corrections=self.negatives.logq_corrections(mine),
            weights=_column(self._weights(weights, whole, relation_ids)),
            is_known=_column(None if self._train is None else known_among(mine, self._train)),
            wanted_types=_column(mine.types),
            negative_types=_column(self.negatives.types_of(mine.negatives)),
            refuted=_column(refuted if self._false.count else None),
            false_answers=false if self._false.count else None,
            step=step,
            triples_per_query=len(triples) / len(whole.queries.anchors),
            dropout_seed=derived_seed(self._config.seed, Purpose.DROPOUT, step, self._group.rank),
        )

    def _with_requests(self, batches: list[Batch]) -> list[Batch]:
        requests = plan_requests(self._group, self._graph.entity_count, [batch.block.ids for batch in batches])
        return [batch._replace(request=request) for batch, request in zip(batches, requests, strict=True)]

    def _weights(
        self, of_triples: NDArray[np.float32] | None, whole: Corrupted, relation_ids: Ids
    ) -> NDArray[np.float32] | None:
        """For this worker's queries, which have those relation ids."""
        of_relations = None if self.relation_weights is None else self.relation_weights[relation_ids]
        if of_triples is None:
            return of_relations
        count = len(whole.queries.anchors)
        mine = of_triples.repeat(count // len(of_triples))[
            slice(*shard_range(count, self._group.rank, self._group.size))
        ]
        return mine if of_relations is None else mine * of_relations

    def _false_answers(self, queries: Queries, step: int) -> tuple[Ids, Ids]:
        """The positions of the queries that have answers marked false in train, and one of those for each."""
        if not self._false.count:
            return _NONE, _NONE
        draws = hash_ids(self._config.seed, Purpose.FALSE_ANSWERS, step, *queries) >> np.uint64(1)
        return self._false.answers(queries).one_of_each(draws.astype(np.int64))

    def _neighbours(self, entities: Tensor, triples: Triples, whole: Corrupted, step: int) -> Neighbours | None:
        """Exclusions and draws follow from the whole step, so an entity has the same neighbours on every worker."""
        if self.sampler is None:
            return None
        options, excluded = self._config.router, None
        if options.exclude_batch_edges:
            links = Queries.both_sides(self._graph.with_mirrors(triples), self._graph.relation_count)
            excluded = self.sampler.adjacency.edges_of(links)
        if not options.resample:
            return self.sampler.sample(entities, None, excluded)
        everyone = torch.from_numpy(
            compact(np.append(whole.entities(), self._false_answers(whole.queries, step)[1]))[0]
        )
        drawn = self.sampler.sample(everyone, derived_seed(self._config.seed, Purpose.RESAMPLE, step), excluded)
        mine = torch.searchsorted(everyone, entities)
        return Neighbours(drawn.entities[mine], None if drawn.relation_ids is None else drawn.relation_ids[mine])


def _column(values: np.ndarray | None) -> Tensor | None:
    return None if values is None else torch.from_numpy(values)

"""Negative sampling: wrong answers to train against."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.config.schema import Config
from kg_dist.core.hashing import Purpose, generator
from kg_dist.graph.options import negative_count
from kg_dist.graph.queries import Ids, Queries
from kg_dist.sampling.partitions import Partition
from kg_dist.sampling.unigram import StratifiedUnigramSampler, cut_into_strata
from kg_dist.store.graph import PreparedGraph, Triples

_COPIES = 8
"""Of an average entity in a table that is drawn from evenly."""


class Corrupted(NamedTuple):
    """A step's queries and their negatives, by entity id."""

    queries: Queries
    negatives: Ids
    """[n] if all queries share them, else [queries, n]."""
    types: Ids | None = None
    """[queries]: the type that each one's negatives must have, or -1 for any. None if no query has one."""

    def entities(self) -> Ids:
        """The anchors, the answers and the negatives, end to end."""
        return np.concatenate([self.queries.anchors, self.queries.answers, self.negatives.ravel()])


def bern_head_probabilities(relation_counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """Per relation, tph / (tph + hpt). With tph = pairs / heads and hpt = pairs / tails, the pairs cancel."""
    _, heads, tails = relation_counts.T
    return tails / np.maximum(heads + tails, 1)


class NegativeSampler:
    """Draws evenly. Like its subclasses, it follows from the seed and the step alone."""

    def __init__(self, config: Config, entity_count: int, relation_counts: NDArray[np.int64]) -> None:
        self._seed = config.seed
        self._entity_count, self._relation_count = entity_count, len(relation_counts)
        self._shared = config.train.corruption == "shared"
        self.count = negative_count(config, entity_count)
        bern = config.train.corruption == "bern"
        self.head_probabilities = (
            bern_head_probabilities(relation_counts) if bern else np.full(self._relation_count, 0.5)
        )
        self._logq_corrections = torch.full([self.count], np.log(entity_count / self.count), dtype=torch.float32)

    def corrupt(self, triples: Triples, step: int) -> Corrupted:
        random = generator(self._seed, Purpose.NEGATIVES, step)
        if self._shared:
            return Corrupted(Queries.both_sides(triples, self._relation_count), self._draw(random))
        ask_head = random.random(len(triples)) < self.head_probabilities[triples[:, 1]]
        return Corrupted(Queries.one_side(triples, self._relation_count, ask_head), self._draw(random, len(triples)))

    def logq_corrections(self, drawn: Corrupted) -> Tensor:
        """[n] or [queries, n]: the log of how many entities each negative stands for.

        Added to the negatives' scores, they make the sampled softmax estimate the softmax over all entities.
        """
        return self._logq_corrections

    def types_of(self, entities: Ids) -> Ids | None:
        """None unless negatives are drawn by type."""
        return None

    def _draw(self, random: np.random.Generator, *shape: int) -> Ids:
        if self._shared:
            return random.choice(self._entity_count, self.count, replace=False)
        return random.integers(self._entity_count, size=(*shape, self.count))


class PopularNegativeSampler(NegativeSampler):
    def __init__(self, config: Config, graph: PreparedGraph) -> None:
        super().__init__(config, graph.entity_count, graph.relation_counts())
        self.strata = StratifiedUnigramSampler(
            map(graph.training_part, graph.sampled_parts()),
            graph.entity_count,
            self.count,
            config.train.popular_negatives,
        )
        self._logq_corrections = torch.from_numpy(np.log(self.strata.sizes, dtype=np.float32))

    def _draw(self, random: np.random.Generator, *shape: int) -> Ids:
        return self.strata.draw(random, *shape)


class PartitionNegativeSampler(NegativeSampler):
    """Draws among a partition's members, which cost no further rows.

    A rare entity is in few partitions, so it is drawn the more often in those. Over many rounds, each entity then comes
    up as often as it would from the whole graph.
    """

    def __init__(self, config: Config, partition: Partition, relation_counts: NDArray[np.int64]) -> None:
        entities, degrees, presence = partition.members
        super().__init__(config, len(entities), relation_counts)
        weights = (1.0 + degrees) ** config.train.popular_negatives / presence
        if self._shared or config.train.popular_negatives:
            order = np.argsort(-weights, kind="stable")
            bounds = cut_into_strata(np.append(0, weights[order].cumsum()), len(order), self.count)
            self.table, self.starts, self.sizes = entities[order], bounds[:-1], np.diff(bounds)
            chances = np.empty(len(order))
            chances[order] = (1 / self.sizes).repeat(self.sizes)
        else:
            copies = (weights * _COPIES / weights.mean()).round().clip(min=1).astype(np.int64)
            self.table, self.starts = entities.repeat(copies), np.zeros(self.count, np.int64)
            self.sizes, chances = self.starts + len(self.table), self.count * copies / len(self.table)
        self.corrections = np.zeros(len(partition.ids), np.float32)
        """[entities]. Negative n is any of the `sizes[n]` entries of `table` from `starts[n]` on."""
        self.corrections[entities] = -np.log(presence * chances)

    def logq_corrections(self, drawn: Corrupted) -> Tensor:
        return torch.from_numpy(self.corrections.take(drawn.negatives))

    def _draw(self, random: np.random.Generator, *shape: int) -> Ids:
        return self.table.take(self.starts + (random.random((*shape, self.count)) * self.sizes).astype(np.int64))


class TypedNegativeSampler(NegativeSampler):
    """Draws for a share of the queries among the entities of their answer's type. Having none counts as a type."""

    def __init__(self, config: Config, types: NDArray[np.int32], relation_counts: NDArray[np.int64]) -> None:
        super().__init__(config, len(types), relation_counts)
        self._fraction, self._types, self._sizes = config.train.typed_negatives, types, np.bincount(types)
        self._members, self._starts = np.argsort(types, kind="stable"), self._sizes.cumsum() - self._sizes

    def corrupt(self, triples: Triples, step: int) -> Corrupted:
        (queries, untyped, _), random = (
            super().corrupt(triples, step),
            generator(self._seed, Purpose.NEGATIVES, step, 1),
        )
        types = self.types_of(queries.answers)
        is_typed = random.random(len(types)) < self._fraction
        if not self._shared:
            typed = self._members[
                self._starts[types, None] + random.integers(self._sizes[types, None], size=untyped.shape)
            ]
            return Corrupted(queries, np.where(is_typed[:, None], typed, untyped), np.where(is_typed, types, -1))
        # Each type gets its answers' share of the set. What small types cannot fill is drawn from all.
        kinds, counts = np.unique(types, return_counts=True)
        quotas = np.clip(counts * self.count // len(types), 1, self._sizes[kinds])
        positions = [
            self._starts[kind] + random.choice(self._sizes[kind], n, replace=False)
            for kind, n in zip(kinds, quotas, strict=True)
        ]
        typed = self._members[np.concatenate(positions)]
        negatives = np.concatenate([typed, untyped[~np.isin(untyped, typed)]])[: self.count]
        return Corrupted(queries, negatives, np.where(is_typed, types, -1))

    def logq_corrections(self, drawn: Corrupted) -> Tensor:
        assert drawn.types is not None
        types = torch.from_numpy(self.types_of(drawn.negatives))
        sizes = torch.from_numpy(self._sizes)[types]
        if self._shared:
            return (sizes / types.bincount()[types]).log()
        return torch.where(
            torch.from_numpy(drawn.types)[:, None] < 0, self._logq_corrections, (sizes / self.count).log()
        )

    def types_of(self, entities: Ids) -> Ids:
        return self._types[entities].astype(np.int64)


class TypedPartitionSampler(NegativeSampler):
    """Draws by type among a partition's members. The logQ correction alone makes up for the absent entities."""

    def __init__(self, config: Config, graph: PreparedGraph, partition: Partition) -> None:
        self._members, _, presence = partition.members
        super().__init__(config, len(self._members), graph.relation_counts())
        types = graph.entity_types[1][partition.ids[self._members]]
        self._typed = TypedNegativeSampler(config, types, graph.relation_counts())
        self._log_presence = torch.from_numpy(np.log(presence, dtype=np.float32))
        self._places = np.zeros(len(partition.ids), np.int64)
        self._places[self._members] = np.arange(len(self._members))

    def corrupt(self, triples: Triples, step: int) -> Corrupted:
        by_place = np.column_stack([self._places[triples[:, 0]], triples[:, 1], self._places[triples[:, 2]]])
        (anchors, relation_ids, answers), negatives, types = self._typed.corrupt(by_place, step)
        queries = Queries(self._members[anchors], relation_ids, self._members[answers])
        return Corrupted(queries, self._members[negatives], types)

    def logq_corrections(self, drawn: Corrupted) -> Tensor:
        places = self._places[drawn.negatives]
        return self._typed.logq_corrections(drawn._replace(negatives=places)) - self._log_presence[places]

    def types_of(self, entities: Ids) -> Ids:
        return self._typed.types_of(self._places[entities])


def partition_sampler(config: Config, graph: PreparedGraph, partition: Partition) -> NegativeSampler:
    if config.train.typed_negatives:
        return TypedPartitionSampler(config, graph, partition)
    return PartitionNegativeSampler(config, partition, graph.relation_counts())


def negative_sampler(config: Config, graph: PreparedGraph) -> NegativeSampler:
    if config.train.typed_negatives:
        return TypedNegativeSampler(config, graph.entity_types[1], graph.relation_counts())
    if config.train.popular_negatives:
        return PopularNegativeSampler(config, graph)
    return NegativeSampler(config, graph.entity_count, graph.relation_counts())

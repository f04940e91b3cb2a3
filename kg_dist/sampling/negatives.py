"""Negative sampling: wrong answers to train against."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.config.schema import Config
from kg_dist.core.hashing import Purpose, generator
from kg_dist.graph.queries import Ids, Queries
from kg_dist.sampling.unigram import StratifiedUnigramSampler
from kg_dist.store.graph import PreparedGraph, Triples, shard_range


class Corrupted(NamedTuple):
    """A step's queries and their negatives, by entity id."""

    queries: Queries
    negatives: Ids
    """[n] if all queries share them, else [queries, n]."""
    types: Ids | None = None
    """[queries]: the type that each one's negatives must have, or -1 for any. None if no query has one."""

    def shard(self, rank: int, workers: int) -> "Corrupted":
        """One worker's part. It may be empty."""
        mine = slice(*shard_range(len(self.queries.anchors), rank, workers))
        negatives = self.negatives if self.negatives.ndim == 1 else self.negatives[mine]
        return Corrupted(self.queries.take(mine), negatives, None if self.types is None else self.types[mine])

    def entities(self) -> Ids:
        """The anchors, the answers and the negatives, end to end."""
        return np.concatenate([self.queries.anchors, self.queries.answers, self.negatives.ravel()])


def bern_head_probabilities(relation_counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """Per relation, tph / (tph + hpt). With tph = pairs / heads and hpt = pairs / tails, the pairs cancel."""
    _, heads, tails = relation_counts.T
    return tails / np.maximum(heads + tails, 1)


class NegativeSampler:
    """Draws for the whole batch from the seed and the step, so the number of workers changes nothing."""

    def __init__(self, config: Config, entity_count: int, relation_counts: NDArray[np.int64]) -> None:
        self._seed = config.seed
        self._entity_count, self._relation_count = entity_count, len(relation_counts)
        self._shared = config.train.corruption == "shared"
        self.count = min(config.train.negatives, entity_count) if self._shared else config.train.negatives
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
        self.count = min(self.count, graph.entity_count)
        self.strata = StratifiedUnigramSampler(
            map(graph.training_part, graph.sampled_parts()),
            graph.entity_count,
            self.count,
            config.train.popular_negatives,
        )
        self._logq_corrections = torch.from_numpy(np.log(self.strata.sizes, dtype=np.float32))

    def _draw(self, random: np.random.Generator, *shape: int) -> Ids:
        return self.strata.draw(random, *shape)


class TypedNegativeSampler(NegativeSampler):
    """Draws for a share of the queries among the entities of their answer's type. Having none counts as a type."""

    def __init__(self, config: Config, types: NDArray[np.int32], relation_counts: NDArray[np.int64]) -> None:
        super().__init__(config, len(types), relation_counts)
        self._shard, self._types, self._sizes = config.train.typed_negatives, types, np.bincount(types)
        self._members, self._starts = np.argsort(types, kind="stable"), self._sizes.cumsum() - self._sizes

    def corrupt(self, triples: Triples, step: int) -> Corrupted:
        (queries, untyped, _), random = (
            super().corrupt(triples, step),
            generator(self._seed, Purpose.NEGATIVES, step, 1),
        )
        types = self.types_of(queries.answers)
        is_typed = random.random(len(types)) < self._shard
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


def negative_sampler(config: Config, graph: PreparedGraph) -> NegativeSampler:
    if config.train.typed_negatives:
        return TypedNegativeSampler(config, graph.entity_types[1], graph.relation_counts())
    if config.train.popular_negatives:
        return PopularNegativeSampler(config, graph)
    return NegativeSampler(config, graph.entity_count, graph.relation_counts())

"""Wrong answers to train against."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_dist.config import Config
from kg_dist.hashing import Purpose, generator
from kg_dist.sampling.bands import Bands
from kg_dist.sampling.queries import Ids, Queries
from kg_dist.store.graph import PreparedGraph, Triples


class Batch(NamedTuple):
    queries: Queries
    negatives: Ids
    """[n] if all queries share them, else [queries, n]."""
    types: Ids | None = None
    """[queries]: the type that each one's negatives must have, or -1 for any. None if no query has one."""

    def share(self, rank: int, workers: int) -> "Batch":
        """One worker's part of the batch. It may be empty."""
        count = len(self.queries.anchors)
        mine = slice(count * rank // workers, count * (rank + 1) // workers)
        negatives = self.negatives if self.negatives.ndim == 1 else self.negatives[mine]
        return Batch(self.queries.take(mine), negatives, None if self.types is None else self.types[mine])

    def entities(self) -> Ids:
        """The anchors, the answers and the negatives, end to end."""
        return np.concatenate([self.queries.anchors, self.queries.answers, self.negatives.ravel()])


def bern_head_chances(relation_counts: NDArray[np.int64]) -> NDArray[np.float64]:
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
        self._head_chances = bern_head_chances(relation_counts) if bern else np.full(self._relation_count, 0.5)
        self.log_corrections = np.full(self.count, np.log(entity_count / self.count), dtype=np.float32)
        """Added to sampled scores, they make their softmax stand for one over all entities."""

    def batch(self, triples: Triples, step: int) -> Batch:
        random = generator(self._seed, Purpose.NEGATIVES, step)
        if self._shared:
            return Batch(Queries.both_sides(triples, self._relation_count), self._draw(random))
        ask_head = random.random(len(triples)) < self._head_chances[triples[:, 1]]
        return Batch(Queries.one_side(triples, self._relation_count, ask_head), self._draw(random, len(triples)))

    def _draw(self, random: np.random.Generator, *shape: int) -> Ids:
        if self._shared:
            return random.choice(self._entity_count, self.count, replace=False)
        return random.integers(self._entity_count, size=(*shape, self.count))


class PopularNegativeSampler(NegativeSampler):
    def __init__(self, config: Config, graph: PreparedGraph) -> None:
        super().__init__(config, graph.entity_count, graph.relation_counts())
        self.count = min(self.count, graph.entity_count)
        self._bands = Bands(graph.training_sample(), graph.entity_count, self.count, config.train.popular_negatives)
        self.log_corrections = np.log(self._bands.sizes, dtype=np.float32)

    def _draw(self, random: np.random.Generator, *shape: int) -> Ids:
        return self._bands.draw(random, *shape)


class TypedNegativeSampler(NegativeSampler):
    """Draws for a share of the queries among the entities of their answer's type. Having none counts as a type."""

    def __init__(self, config: Config, types: NDArray[np.int32], relation_counts: NDArray[np.int64]) -> None:
        super().__init__(config, len(types), relation_counts)
        self._share, self.types, self.sizes = config.train.typed_negatives, types, np.bincount(types)
        self._members, self._starts = np.argsort(types, kind="stable"), self.sizes.cumsum() - self.sizes

    def batch(self, triples: Triples, step: int) -> Batch:
        (queries, untyped, _), random = super().batch(triples, step), generator(self._seed, Purpose.NEGATIVES, step, 1)
        types = self.types[queries.answers].astype(np.int64)
        is_typed = random.random(len(types)) < self._share
        if not self._shared:
            typed = self._members[
                self._starts[types, None] + random.integers(self.sizes[types, None], size=untyped.shape)
            ]
            return Batch(queries, np.where(is_typed[:, None], typed, untyped), np.where(is_typed, types, -1))
        # Each type gets its answers' share of the set. What small types cannot fill is drawn from all.
        kinds, counts = np.unique(types, return_counts=True)
        quotas = np.clip(counts * self.count // len(types), 1, self.sizes[kinds])
        places = [
            self._starts[kind] + random.choice(self.sizes[kind], n, replace=False)
            for kind, n in zip(kinds, quotas, strict=True)
        ]
        typed = self._members[np.concatenate(places)]
        negatives = np.concatenate([typed, untyped[~np.isin(untyped, typed)]])[: self.count]
        return Batch(queries, negatives, np.where(is_typed, types, -1))


def negative_sampler(config: Config, graph: PreparedGraph) -> NegativeSampler:
    if config.train.typed_negatives:
        return TypedNegativeSampler(config, graph.entity_types[1], graph.relation_counts())
    if config.train.popular_negatives:
        return PopularNegativeSampler(config, graph)
    return NegativeSampler(config, graph.entity_count, graph.relation_counts())

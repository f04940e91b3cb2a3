"""Wrong answers to train against."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_dist.config import Config
from kg_dist.hashing import Purpose, generator
from kg_dist.sampling.queries import Ids, Queries
from kg_dist.store.graph import Triples


class Batch(NamedTuple):
    queries: Queries
    negatives: Ids
    """[n] if all queries share them, else [queries, n]."""

    def share(self, rank: int, workers: int) -> "Batch":
        """One worker's part of the batch. It may be empty."""
        count = len(self.queries.anchors)
        mine = slice(count * rank // workers, count * (rank + 1) // workers)
        return Batch(self.queries.take(mine), self.negatives if self.negatives.ndim == 1 else self.negatives[mine])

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
        self.log_correction = math.log(entity_count / self.count)
        """Added to sampled scores, it makes their softmax stand for one over all entities."""

    def batch(self, triples: Triples, step: int) -> Batch:
        random = generator(self._seed, Purpose.NEGATIVES, step)
        if self._shared:
            negatives = random.choice(self._entity_count, self.count, replace=False)
            return Batch(Queries.both_sides(triples, self._relation_count), negatives)
        ask_head = random.random(len(triples)) < self._head_chances[triples[:, 1]]
        queries = Queries.one_side(triples, self._relation_count, ask_head)
        return Batch(queries, random.integers(self._entity_count, size=(len(triples), self.count)))

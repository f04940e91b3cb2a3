"""Where a graph probably lacks facts: how many answers each query is missing, judged from counts alone.

Suppose that a small fraction of the facts were lost at random. A query that has n answers then lacks about
(n + 1) * f(n + 1) / f(n) times that fraction, where f(n) counts the entities that have n answers under its relation id.
This is Robbins' estimator. So nobody who has a birthplace lacks another, but an actor of many films lacks a few.
For a query without answers, f(0) must count only the entities that the relation applies to, which their type
compatibility tells.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kg_dist.graph.keys import high_of, pair_key
from kg_dist.graph.queries import Ids, Queries
from kg_dist.store.graph import PreparedGraph

Floats = NDArray[np.float64]

_LOST = 0.1
"""The estimates only order queries and serve as features, so any small fraction would do."""
_MOST_COUNTED, _MOST_ANSWERS = 50_000, 64
_PRIOR_ENTITIES, _LEAST_COMPATIBILITY = 5, 1e-3


class Gaps(NamedTuple):
    """It is counted once, in train, so that facts about other entities move no probability."""

    ratios: NDArray[np.float32]
    """[relation ids, answers]: f(n + 1) / f(n). Column 0 has the fraction of the answered entities that have just one
    answer, and the last column serves all larger n."""
    answered: NDArray[np.float32]
    """[relation ids]: the fraction of the entities that have an answer."""

    @classmethod
    def counted(cls, graph: PreparedGraph) -> Self:
        # Ids are in random order, so the first are a sample.
        sample, count, keys = min(graph.entity_count, _MOST_COUNTED), 2 * graph.relation_count, []
        for part in graph.fact_parts("train"):
            queries = Queries.both_sides(np.unique(part[part[:, ::2].min(axis=1) < sample], axis=0), count // 2)
            keys.append(pair_key(queries.relation_ids, queries.anchors)[queries.anchors < sample])
        asked, answers = np.unique(np.concatenate(keys), return_counts=True)
        frequencies = np.zeros((count, _MOST_ANSWERS + 2))
        np.add.at(frequencies, (high_of(asked), answers.clip(max=_MOST_ANSWERS + 1)), 1)
        answered = frequencies.sum(axis=1)
        # Where few entities have so many answers, a geometric distribution with the same mean stands in.
        decay = 1 - (answered + 0.5) / (np.bincount(high_of(asked), answers, count) + 1)
        ratios = (frequencies[:, 1:] + _PRIOR_ENTITIES * decay[:, None]) / (frequencies[:, :-1] + _PRIOR_ENTITIES)
        ratios[:, 0], ratios[:, -1] = (frequencies[:, 1] + 0.5) / (answered + 1), decay
        return cls(ratios.astype(np.float32), (answered / sample).astype(np.float32))

    def missing(self, relation_ids: Ids | int, answers: Floats, compatibilities: Floats) -> Floats:
        """For queries that have so many known answers, and whose anchors have that type compatibility."""
        ratios = self.ratios[relation_ids, answers.astype(np.int64).clip(max=_MOST_ANSWERS)].clip(min=0)
        lost = _LOST * (compatibilities + _LEAST_COMPATIBILITY) * ratios
        return np.where(
            answers > 0, _LOST * (answers + 1) * ratios, lost / (lost + 1 - compatibilities.clip(max=1) + 1e-9)
        )

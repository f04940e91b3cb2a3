"""The ranks of some triples' heads and tails, by a model and by popularity."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from kg_dist.distributed.group import Group
from kg_dist.evaluation.popularity import count_more_popular
from kg_dist.graph.known import KnownTriples
from kg_dist.graph.queries import Queries
from kg_dist.graph.scope import EvaluationScope
from kg_dist.ranking.predictor import Predictor
from kg_dist.store.graph import PreparedGraph, Triples, even_share


class Ranks(NamedTuple):
    """Each [triples, 2]: the tail's rank, then the head's. Ties share their mean rank. NaN if not asked for."""

    raw: NDArray[np.float64]
    filtered: NDArray[np.float64]


class RankingTask:
    """Ranks the same triples as often as asked; what to filter out is found once."""

    def __init__(
        self,
        graph: PreparedGraph,
        triples: Triples,
        group: Group,
        also_true: Triples | None = None,
        scope: EvaluationScope | None = None,
    ) -> None:
        """Filters the graph's true triples of every split, and `also_true`."""
        self._graph, self._group, scope = graph, group, scope or EvaluationScope(graph)
        self._is_asked, self._allowed = scope.asked(triples), scope.candidates
        self._queries = Queries.both_sides(triples, graph.relation_count).take(np.flatnonzero(self._is_asked))
        self._shard = even_share(graph.entity_count, group.rank, group.size)
        self._known = KnownTriples(graph, added=also_true).answers(self._queries, self._shard)

    def rank(self, predictor: Predictor) -> Ranks:
        """Collective."""
        return self._by_triple(predictor.ranks(self._queries, self._known, self._allowed))

    def by_popularity(self) -> Ranks:
        """Collective. The ranks of a guess by popularity."""
        higher = count_more_popular(self._graph, self._queries, self._known, self._shard, self._allowed)
        return self._by_triple(1 + self._group.sum(torch.from_numpy(higher).to(self._group.device)).cpu().numpy())

    def _by_triple(self, by_query: NDArray[np.float64]) -> Ranks:
        ranks = np.full((2, *self._is_asked.shape), np.nan)
        ranks[:, self._is_asked] = by_query
        return Ranks(*ranks)

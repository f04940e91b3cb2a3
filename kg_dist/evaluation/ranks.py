"""The ranks of some triples' heads and tails, by a model and by popularity."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from kg_dist.distributed.group import Group
from kg_dist.evaluation.popularity import count_more_popular
from kg_dist.graph.known import WITHOUT_TEST, KnownAnswers, KnownTriples
from kg_dist.graph.queries import Queries
from kg_dist.graph.scope import EvaluationScope
from kg_dist.ranking.predictor import Predictor
from kg_dist.ranking.top import OnProgress, ignore_progress
from kg_dist.store.graph import PreparedGraph, Triples, join_triples, shard_range


class Ranks(NamedTuple):
    """Each [triples, 2]: the tail's rank, then the head's. Ties share their mean rank. NaN if not asked for."""

    raw: NDArray[np.float64]
    filtered: NDArray[np.float64]


class Outcome(NamedTuple):
    ranks: Ranks
    by_stage: dict[str, NDArray[np.float64]]
    """Filtered, and laid out like those."""
    scores: NDArray[np.float64]
    """[triples, 2], of those that were to be scored."""
    without_test: NDArray[np.float64]
    """The filtered ranks, but with the test triples left in if that was asked for."""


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
        self._shard = shard_range(graph.entity_count, group.rank, group.size)
        self._known = KnownTriples(graph, added=also_true).answers(self._queries, self._shard)

    def rank(self, predictor: Predictor) -> Ranks:
        """Collective."""
        return self.rank_and_score(predictor, join_triples([])).ranks

    def rank_and_score(
        self,
        predictor: Predictor,
        triples: Triples,
        on_progress: OnProgress = ignore_progress,
        for_selection: bool = False,
    ) -> Outcome:
        """Collective. Also scores those triples. for_selection: also rank without the test triples in the filter."""
        other_filter = self._known_without_test if for_selection else None
        found = predictor.rank(self._queries, self._known, self._allowed, triples, on_progress, other_filter)
        by_stage = {stage: self._by_triple(ranks) for stage, ranks in found.by_stage.items()}
        ranks = Ranks(self._by_triple(found.raw), self._by_triple(found.filtered))
        return Outcome(ranks, by_stage, found.scores, self._by_triple(found.otherwise_filtered))

    def with_and_without_test(
        self, predictor: Predictor, on_progress: OnProgress = ignore_progress
    ) -> NDArray[np.float64]:
        """Collective. [2, triples, 2]: the embedding's filtered ranks, and those that leave the test triples in."""
        filters = [self._known, self._known_without_test]
        return self._by_triple(predictor.first.ranks(self._queries, filters, self._allowed, on_progress)[1:])

    def by_popularity(self) -> Ranks:
        """Collective. The ranks of a guess by popularity."""
        higher = count_more_popular(self._graph, self._queries, self._known, self._shard, self._allowed)
        total = self._group.sum(torch.from_numpy(higher).to(self._group.device)).cpu().numpy()
        return Ranks(*self._by_triple(1 + total))

    @cached_property
    def _known_without_test(self) -> KnownAnswers:
        return KnownTriples(self._graph, WITHOUT_TEST).answers(self._queries, self._shard)

    def _by_triple(self, by_query: NDArray[np.float64]) -> NDArray[np.float64]:
        """[..., queries] to [..., triples, 2]."""
        ranks = np.full((*by_query.shape[:-1], *self._is_asked.shape), np.nan)
        ranks[..., self._is_asked] = by_query
        return ranks

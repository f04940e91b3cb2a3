"""Scores, top answers and exact ranks. Validation, evaluation and a loaded model all get theirs here."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kg_dist.distributed.group import Group
from kg_dist.graph.index import GraphIndex
from kg_dist.graph.known import KnownAnswers
from kg_dist.graph.queries import Ids, Queries
from kg_dist.ranking.retrievers.base import FirstStage
from kg_dist.ranking.top import Allowed, OnProgress, Top, best_of_each, ignore_progress
from kg_dist.store.graph import Triples, join_triples

# The second stage is imported only where there is one, so that a model without rules answers without Numba.
if TYPE_CHECKING:
    from kg_dist.ranking.tiers import SecondStage

Floats = NDArray[np.float64]

MOST_RELATIONS = 256
"""Each relation between two entities costs two queries, so only so many of the first stage's best are scored."""
_NO_TRIPLES = join_triples([])


class Unlinked(NamedTuple):
    """Answers for the anchors that training never saw, from their texts and any few links."""

    stage: "SecondStage"
    anchors: NDArray[np.bool_]
    """[entities]"""


class Ranked(NamedTuple):
    """Ranks are [queries]. Ties share their mean rank."""

    raw: Floats
    filtered: Floats
    by_stage: dict[str, Floats]
    """The filtered ranks by the `embedding` alone and the `rules` alone, where the model has them."""
    scores: Floats
    """[triples, 2]: the `side_scores` of the triples that were given too."""
    otherwise_filtered: Floats
    """Under the other filter, or without one the same as `filtered`."""


@dataclass(frozen=True)
class Predictor:
    """The first stage ranks all candidates. The second, if there is one, re-ranks a shortlist with the rules' features.

    Without a second stage, the workers divide the candidates. With one, each sees all vectors and they divide the
    queries. Either way `rank` and `score_triples` are collective, and the other methods are for a lone process.
    """

    first: FirstStage
    second: "SecondStage | None" = None
    workers: Group = field(default_factory=Group)
    """Those that divide the queries."""
    is_held_out: bool = False
    unlinked: Unlinked | None = None

    def held_out(self) -> Self:
        """For validation triples, on which the re-ranker was fitted: each is scored by the fold that left it out."""
        return replace(self, is_held_out=True)

    def on(self, paths: GraphIndex) -> Self:
        """The same model, with paths through other facts."""
        unlinked = self.unlinked and self.unlinked._replace(stage=self.unlinked.stage.on(paths))
        return replace(self, second=self.second and self.second.on(paths), unlinked=unlinked)

    def by_stage(self, queries: Queries) -> "list[tuple[SecondStage, Ids]]":
        """Each second stage that answers some of them, and their positions."""
        assert self.second is not None
        if self.unlinked is None or not (is_unlinked := self.unlinked.anchors[queries.anchors]).any():
            return [(self.second, np.arange(len(queries.anchors)))]
        stages = (self.second, np.flatnonzero(~is_unlinked)), (self.unlinked.stage, np.flatnonzero(is_unlinked))
        return [(stage, these) for stage, these in stages if len(these)]

    def score_triples(self, triples: Triples) -> Floats:
        """The mean of the tail's score and the head's."""
        return self.side_scores(triples).mean(axis=1)

    def side_scores(self, triples: Triples) -> Floats:
        """[triples, 2]: the tail's score and the head's. An embedding alone gives their mean for both."""
        if not len(triples):
            return np.empty((0, 2))
        if self.second is None:
            return self.first.score_triples(triples)[:, None].repeat(2, axis=1)
        return self.score_answers(self._both_sides(triples)).reshape(-1, 2)

    def score_answers(self, queries: Queries) -> Floats:
        """[queries]: each answer's score, from its query's side alone."""
        return self.first.score_answers(queries) if self.second is None else self._compute(queries, None, None)[0]

    def rank(
        self,
        queries: Queries,
        known: KnownAnswers,
        allowed: Allowed = None,
        triples: Triples = _NO_TRIPLES,
        on_progress: OnProgress = ignore_progress,
        other_filter: KnownAnswers | None = None,
    ) -> Ranked:
        """triples: to score as well. Their queries are mostly the same, so that then costs little."""
        if self.second is None:
            filters = [known] if other_filter is None else [known, other_filter]
            raw, *filtered = self.first.ranks(queries, filters, allowed, on_progress)
            return Ranked(raw, filtered[0], {"embedding": filtered[0]}, self.side_scores(triples), filtered[-1])
        count, everything = len(queries.answers), Queries(*np.hstack([queries, self._both_sides(triples)]))
        scores, *ranks = self._compute(everything, known, allowed, on_progress, other_filter)
        raw, whole, by_first_stage, by_rules, otherwise = (each[:count] for each in ranks)
        by_stage = {"embedding": by_first_stage, "rules": by_rules} if self.second.has_vectors else {"rules": by_rules}
        return Ranked(raw, whole, by_stage, scores[count:].reshape(-1, 2), otherwise)

    def top_answers(self, queries: Queries, k: int, excluded: KnownAnswers | None, allowed: Allowed = None) -> Top:
        """The best `k` entities for each query, whose own `answers` are ignored."""
        if self.second is None:
            return self.first.top_answers(queries, k, excluded, allowed)
        from kg_dist.ranking.merging import merged_top

        tops = []
        for stage, these in self.by_stage(queries):
            top = merged_top(stage, queries.take(these), k, excluded and excluded.take(these), allowed)
            tops.append(top._replace(queries=these[top.queries]))
        order = np.argsort(np.concatenate([top.queries for top in tops]), kind="stable")
        return Top(*(np.concatenate(column)[order] for column in zip(*tops, strict=True)))

    def top_relations(
        self, heads: Ids, tails: Ids, k: int, excluded: KnownAnswers | None, allowed: Allowed = None
    ) -> Top:
        """The best `k` relations from each head to its tail."""
        if self.second is None:
            return self.first.top_relations(heads, tails, k, excluded, allowed)
        pairs, relations, _, _ = self.first.top_relations(heads, tails, max(k, MOST_RELATIONS), excluded, allowed)
        scores = self.score_triples(np.column_stack([heads[pairs], relations, tails[pairs]]))
        return best_of_each(pairs, relations, scores, np.lexsort([-scores, pairs]), k)

    def _both_sides(self, triples: Triples) -> Queries:
        return Queries.both_sides(triples, self.first.relation_count)

    def _compute(
        self,
        queries: Queries,
        known: KnownAnswers | None,
        allowed: Allowed,
        on_progress: OnProgress = ignore_progress,
        other_filter: KnownAnswers | None = None,
    ) -> Floats:
        """As `RankComputation.run`. known: of the first queries, which are the ones to rank."""
        from kg_dist.ranking.rank_computation import BY_FIRST_STAGE, ROWS, RankComputation, Ranking

        mine = np.flatnonzero(queries.anchors % self.workers.size == self.workers.rank)
        own: list[tuple[Ids, Floats]] = []
        for stage, positions in self.by_stage(queries.take(mine)) if len(mine) else ():
            these, ranking = mine[positions], None
            if known is not None:
                ranked = these[these < len(known.lists)]
                ranking = Ranking(
                    known.take(ranked), allowed, None if other_filter is None else other_filter.take(ranked)
                )
            computation = RankComputation(stage, queries.take(these), ranking, self.is_held_out)
            own.append((these, computation.run(ignore_progress if own else on_progress)))
            if ranking and len(ranked) and stage.first is not self.first:
                by_embedding = self.first.ranks(queries.take(ranked), [ranking.known], allowed)[1]
                own[-1][1][BY_FIRST_STAGE, : len(ranked)] = by_embedding
        found = np.empty((len(ROWS), len(queries.answers)))
        for positions, values in (pair for each in self.workers.gather(own) for pair in each):
            found[:, positions] = values
        return found

"""The whole model's scores and exact ranks for answered queries. Those that ask the same share one shortlist."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_dist.graph.keys import first_key
from kg_dist.graph.known import KnownAnswers
from kg_dist.graph.queries import Ids, Queries
from kg_dist.ranking.features.paths import rank_by_rules
from kg_dist.ranking.reranker import folds_of
from kg_dist.ranking.retrievers.base import beats
from kg_dist.ranking.tiers import SecondStage, Shortlists
from kg_dist.ranking.top import Allowed, OnProgress
from kg_dist.rules.kernels import Floats
from kg_dist.rules.walks import ReachedEntities

SCORE, RAW, FILTERED, BY_FIRST_STAGE, BY_RULES, OTHERWISE_FILTERED = ROWS = range(6)
"""The rows of what `RankComputation.run` returns."""
_CANDIDATES_AT_ONCE = 2**19
_FIRST_STAGE_FRACTION = 0.15
"""Of the time, roughly."""


class Ranking(NamedTuple):
    """How the first of the queries are to be ranked."""

    known: KnownAnswers
    """With their own answers."""
    allowed: Allowed
    other_filter: KnownAnswers | None = None


class RankComputation:
    def __init__(self, stage: SecondStage, queries: Queries, ranking: Ranking | None, is_held_out: bool) -> None:
        """is_held_out: each query is scored by the re-ranker's member that was fitted without it."""
        self._stage, self._queries, self._ranking, self._is_held_out = stage, queries, ranking, is_held_out
        self._ranked = len(ranking.known.lists) if ranking else 0
        self._distinct, self._shortlist_of = queries.distinct()
        self._order = np.argsort(self._shortlist_of, kind="stable")
        self._starts = self._shortlist_of[self._order].searchsorted(np.arange(len(self._distinct.anchors) + 1))
        self._in_graph = stage.rule_features.graph.answers(queries)
        self._is_known, self._first_scores = (
            self._in_graph.contains(queries.answers),
            stage.first.score_answers(queries),
        )
        self._members = folds_of(queries) if is_held_out else np.zeros_like(queries.answers)
        self._found = np.full((len(ROWS), len(queries.answers)), np.nan)

    def run(self, on_progress: OnProgress) -> Floats:
        """[ROWS, queries], with NaN for the ranks of those that are only scored."""
        if self._ranked:
            self._rank_by_first_stage(lambda fraction: on_progress(fraction * _FIRST_STAGE_FRACTION))
        for shortlists in self._stage.shortlists(self._distinct, self._rank_by_rules if self._ranked else None):
            logits = self._stage.logits(self._distinct, shortlists, self._is_held_out)
            scores = shortlists.listed_scores(logits)
            asking = self._order[self._starts[shortlists.span.start] : self._starts[shortlists.span.stop]]
            at_once = _CANDIDATES_AT_ONCE // logits.shape[-1]
            for first in range(0, len(asking), at_once):
                self._compute(asking[first : first + at_once], shortlists, logits, scores)
            on_progress(
                _FIRST_STAGE_FRACTION + (1 - _FIRST_STAGE_FRACTION) * shortlists.span.stop / len(self._distinct.anchors)
            )
        return self._found

    def _rank_by_first_stage(self, on_progress: OnProgress) -> None:
        assert self._ranking is not None
        (known, allowed, other_filter), ranked = self._ranking, slice(self._ranked)
        self._filters = [self._in_graph.take(ranked), known, *([] if other_filter is None else [other_filter])]
        self._first_ranks = self._stage.first.ranks(self._queries.take(ranked), self._filters, allowed, on_progress)
        self._found[BY_FIRST_STAGE, ranked] = self._first_ranks[2]
        self._candidate_count = self._stage.rule_features.graph.entity_count if allowed is None else int(allowed.sum())
        self._filtered_counts = [each.counts(allowed) for each in self._filters]
        self._bounds = known.entries.searchsorted(first_key(np.stack([known.lists, known.lists + 1], axis=1)))

    def _rank_by_rules(self, shortlist: int, reached: ReachedEntities, strengths: Floats) -> None:
        assert self._ranking is not None
        known, allowed, _ = self._ranking
        for query in self._order[self._starts[shortlist] : self._starts[shortlist + 1]].tolist():
            if query < self._ranked:
                left_out, answer = known.entries[slice(*self._bounds[query])], self._queries.answers[query]
                others, mask = (
                    self._candidate_count - self._filtered_counts[1][query],
                    _ALL if allowed is None else allowed,
                )
                is_known = self._is_known[query]
                self._found[BY_RULES, query] = is_known or rank_by_rules(
                    reached, strengths, mask, left_out, answer, others
                )

    def _compute(self, these: Ids, shortlists: Shortlists, logits: Floats, scores: Floats) -> None:
        rows, answers = self._shortlist_of[these] - shortlists.span.start, self._queries.answers[these]
        is_answer = shortlists.candidates[rows] == answers[:, None]
        is_listed, cells = (is_answer & shortlists.is_listed[rows]).any(axis=1), (self._members[these], rows)
        own = *cells, is_answer.argmax(axis=1)
        otherwise = shortlists.other_scores(rows, answers, self._first_scores[these], self._is_known[these])
        self._found[SCORE, these] = np.where(is_listed, scores[own], otherwise)
        if (ranked := these < self._ranked).any():
            own_logits = np.where(is_listed, logits[own], np.nan)[ranked]
            self._rank(these[ranked], rows[ranked], shortlists, logits[cells][ranked], own_logits)

    def _rank(self, these: Ids, rows: Ids, shortlists: Shortlists, logits: Floats, own_logits: Floats) -> None:
        """logits: [queries, n]. own_logits: [queries], NaN for an answer outside its shortlist."""
        assert self._ranking is not None
        answers, candidates, is_last = (
            self._queries.answers[these],
            shortlists.candidates[rows],
            shortlists.is_anchor_last[rows],
        )
        is_listed, is_other = shortlists.is_listed[rows], (candidates >= 0) & (candidates != answers[:, None])
        if self._ranking.allowed is not None:
            is_other &= self._ranking.allowed[candidates]
        beat_before = beats(shortlists.first_scores[rows], self._first_scores[these])
        # For an answer of the third tier, the whole shortlist moves above it, and the anchor below.
        moves = is_listed * (1 - beat_before)
        moves[:, 0] -= is_last * beat_before[:, 0]
        ranks = []
        for known, before, count in zip(
            self._filters, self._first_ranks[1:, these], self._filtered_counts, strict=True
        ):
            counts = is_other & ~known.take(these).contains(candidates.T.clip(0)).T
            inside = 1 + (beats(logits, own_logits) * (counts & is_listed)).sum(axis=1)
            outside = np.maximum(before + (moves * counts).sum(axis=1), 1 + (counts & is_listed).sum(axis=1))
            last = self._candidate_count - count[these] + known.take(these).contains(answers)
            ranks.append(
                np.select([is_last & (answers == candidates[:, 0]), np.isnan(own_logits)], [last, outside], inside)
            )
        is_known, (raw, without_graph) = self._is_known[these], self._first_ranks[:2, these]
        self._found[RAW, these] = np.where(
            is_known, 1 + raw - without_graph, ranks[0] + self._filtered_counts[0][these]
        )
        self._found[FILTERED, these] = np.where(is_known, 1, ranks[1])
        self._found[OTHERWISE_FILTERED, these] = np.where(is_known, 1, ranks[-1])


_ALL: NDArray[np.bool_] = np.empty(0, dtype=bool)

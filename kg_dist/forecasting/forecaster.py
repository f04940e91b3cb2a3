"""Ranks the answers of a query at a time: the usual second stage, with the recent past as further evidence.

The embedding and the paths know only the training period. So they are the same at all later times, and updates leave
them alone: only the timeline grows. A score is the logarithm of a candidate's probability of being the answer, given
that the query has one at that time. The shortlist comes first, and then all others in the embedding's order.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.distributed.group import Group
from kg_dist.forecasting.recency import REPEATING, TIME_INPUTS, Recency
from kg_dist.graph.events import Times
from kg_dist.graph.queries import Ids, Queries
from kg_dist.graph.scope import EvaluationScope
from kg_dist.ranking.assembly import second_stage
from kg_dist.ranking.features.rule_features import RuleFeatures
from kg_dist.ranking.reranker import FOLDS, Reranker
from kg_dist.ranking.retrievers.base import FirstStage, Tile
from kg_dist.ranking.tiers import SecondStage, Shortlists
from kg_dist.rules.kernels import Floats

_UNLISTED, _UNTRAINED = -25.0, -200.0
"""The highest score outside the shortlist, and that of an entity there which the embedding does not know."""
_OF_NEW_ENTITIES = ("is newer than the embedding", "anchor is newer than the embedding")
_QUERIES_PER_PASS, _SCORES_AT_ONCE = 4096, 2**23


class Forecasts(NamedTuple):
    """Some queries' shortlists."""

    span: slice
    """Their positions among all the queries."""
    queries: Queries
    candidates: Ids
    """[queries, n], with -1 for none."""
    inputs: Tensor
    """[queries, n, inputs]"""
    normalisers: Floats
    """[queries]: of the embedding's scores."""


@dataclass(frozen=True)
class Forecaster:
    stage: SecondStage
    """Without a re-ranker of its own."""
    recency: Recency
    trained: NDArray[np.bool_]
    """[entities]: whether each has a training triple."""
    reranker: Reranker | None = None

    @classmethod
    def of(
        cls, first: FirstStage, rule_features: RuleFeatures, scope: EvaluationScope, recency: Recency, entity_count: int
    ) -> Self:
        """rule_features: on the training triples. The past takes most of the shortlist."""
        options = rule_features.options.model_copy(update={"shortlist": max(3, rule_features.options.shortlist // 3)})
        stage = second_stage(first, replace(rule_features, options=options), None, None, scope)
        trained = np.zeros(entity_count, bool)
        trained[: first.count] = rule_features.graph.degrees(np.arange(first.count)) > 0
        return cls(stage, recency, trained)

    @cached_property
    def input_names(self) -> tuple[str, ...]:
        return (*TIME_INPUTS, *_OF_NEW_ENTITIES, *self.stage.input_names)

    def shortlists(self, queries: Queries, times: Times) -> Iterator[Forecasts]:
        """The queries' own `answers` are ignored."""
        for start in range(0, len(times), _QUERIES_PER_PASS):
            these = slice(start, start + _QUERIES_PER_PASS)
            some, when = queries.take(these), times[these]
            recent = self.recency.candidates(some, when, 2 * self.stage.rule_features.options.shortlist)
            is_new = (recent >= 0) & ~self.trained[recent]
            for static in self.stage.shortlists(self._for_embedding(some), also=np.where(is_new, -1, recent)):
                own = static.span
                span = slice(start + own.start, start + own.stop)
                yield self._with_time(span, some.take(own), when[own], static, recent[own])

    def logits(self, forecasts: Forecasts) -> Tensor:
        """[members, queries, n], with -inf for no candidate."""
        if self.reranker and self.reranker.ensembles:
            columns = [*map(self.input_names.index, self.reranker.names)]
            inputs = forecasts.inputs if self.reranker.names == self.input_names else forecasts.inputs[..., columns]
            logits = self.reranker.logits(inputs, forecasts.queries.relation_ids)
        else:
            logits = forecasts.inputs[..., TIME_INPUTS.index(REPEATING)].repeat(FOLDS, 1, 1)
        return logits.masked_fill(torch.from_numpy(forecasts.candidates < 0), -torch.inf)

    def scores_of(self, forecasts: Forecasts, logits: Tensor, candidates: Ids) -> Tensor:
        """logits: [queries, n]; candidates: [queries, m]; returns their scores in that shape."""
        asked = self._for_embedding(forecasts.queries)
        by_embedding = self.stage.first.score_candidates(asked, np.where(self.trained[candidates], candidates, 0))
        scores = self._unlisted(forecasts, by_embedding, self.trained[candidates])
        rows, columns, places = (candidates[:, :, None] == forecasts.candidates[:, None]).nonzero()
        scores[rows, columns] = _listed(logits)[rows, places]
        return scores

    def all_scores(self, forecasts: Forecasts, logits: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """For some of the queries at a time, [queries, entities]."""
        at_once, first = max(1, _SCORES_AT_ONCE // len(self.trained)), self.stage.first
        for start in range(0, len(logits), at_once):
            these = slice(start, min(start + at_once, len(logits)))
            some = taken(forecasts, these)
            by_embedding = torch.zeros(len(some.candidates), len(self.trained))
            for rows, lowest, scores in first.tiles(self._for_embedding(some.queries)):
                by_embedding[rows, lowest : lowest + scores.shape[1]] = scores
            scores, (rows, places) = self._unlisted(some, by_embedding, self.trained), (some.candidates >= 0).nonzero()
            scores[rows, some.candidates[rows, places]] = _listed(logits[these])[rows, places]
            yield these, scores

    def _for_embedding(self, queries: Queries) -> Queries:
        """Any trained entity stands in for a new anchor. What it finds is dropped."""
        return queries._replace(anchors=np.where(self.trained[queries.anchors], queries.anchors, self._stand_in))

    @cached_property
    def _stand_in(self) -> int:
        return int(self.trained.argmax())

    def _with_time(self, span: slice, queries: Queries, times: Times, static: Shortlists, recent: Ids) -> Forecasts:
        has_vector, width = self.trained[queries.anchors, None], recent.shape[1]
        is_usable = static.is_listed & self.trained[static.candidates] & has_vector
        is_usable[:, 0] = ~static.is_anchor_last & has_vector[:, 0]
        candidates = np.where(is_usable, static.candidates, -1)
        # The past's proposals have the columns before the rules', and are there unless an earlier column has them.
        stop = candidates.shape[1] - self.stage.proposal_count
        is_missing = (recent >= 0) & ~(recent[:, :, None] == candidates[:, None]).any(axis=2)
        np.copyto(candidates[:, stop - width : stop], recent, where=is_missing)
        is_usable[:, stop - width : stop] &= ~is_missing
        flags = torch.from_numpy(np.stack(np.broadcast_arrays(~self.trained[candidates], ~has_vector), axis=-1))
        static_inputs = static.inputs * torch.from_numpy(is_usable)[..., None]
        inputs = torch.cat([self.recency.inputs(queries, times, candidates), flags, static_inputs], dim=-1)
        return Forecasts(span, queries, candidates, inputs, static.normalisers)

    def _unlisted(self, forecasts: Forecasts, by_embedding: Tensor, is_trained: NDArray[np.bool_]) -> Tensor:
        # A known answer may lie above the normaliser, which leaves those out.
        log_probabilities = by_embedding - torch.from_numpy(forecasts.normalisers[:, None]).float()
        scores = (_UNLISTED + torch.nn.functional.logsigmoid(log_probabilities)).clamp_(min=_UNTRAINED + 1)
        return scores.masked_fill_(
            torch.from_numpy(~(is_trained & self.trained[forecasts.queries.anchors, None])), _UNTRAINED
        )


def taken(forecasts: Forecasts, which: slice | Ids) -> Forecasts:
    span, queries, candidates, inputs, normalisers = forecasts
    return Forecasts(span, queries.take(which), candidates[which], inputs[which], normalisers[which])


def _listed(logits: Tensor) -> Tensor:
    return logits.log_softmax(dim=1).clamp_(min=_UNLISTED)


class ForecastRanker(FirstStage):
    """A forecaster at one time, which answers as any model does."""

    def __init__(self, forecaster: Forecaster, time: float) -> None:
        super().__init__(len(forecaster.trained), forecaster.stage.first.relation_count, Group())
        self.forecaster, self.time = forecaster, time

    def shortlists(self, queries: Queries) -> Iterator[tuple[Forecasts, Tensor]]:
        """With their logits."""
        for forecasts in self.forecaster.shortlists(queries, np.full(len(queries.anchors), self.time)):
            yield forecasts, self.forecaster.logits(forecasts).mean(dim=0)

    def score_candidates(self, queries: Queries, candidates: Ids) -> Tensor:
        (distinct, positions), found = queries.distinct(), torch.empty(candidates.shape)
        for forecasts, logits in self.shortlists(distinct):
            asking = np.flatnonzero((forecasts.span.start <= positions) & (positions < forecasts.span.stop))
            for these in np.array_split(asking, 1 + len(asking) // 256):
                rows = positions[these] - forecasts.span.start
                without_inputs = forecasts._replace(inputs=forecasts.inputs[..., :0])
                found[these] = self.forecaster.scores_of(taken(without_inputs, rows), logits[rows], candidates[these])
        return found

    def tiles(self, queries: Queries) -> Iterator[Tile]:
        for forecasts, logits in self.shortlists(queries):
            for these, scores in self.forecaster.all_scores(forecasts, logits):
                yield Tile(forecasts.span.start + np.arange(these.start, these.stop), 0, scores)

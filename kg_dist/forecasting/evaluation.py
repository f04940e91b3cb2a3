"""The figures of forecasting: each event is asked for from all that came before it, and repeats count.

A filtered rank leaves out only the other answers of the same moment.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from kg_dist.config.schema import Config
from kg_dist.distributed.group import Group
from kg_dist.evaluation.evaluator import Evaluation, Unknown
from kg_dist.evaluation.metrics import RankArray, by_group, by_side, rank_metrics
from kg_dist.evaluation.popularity import count_more_popular
from kg_dist.evaluation.ranks import Ranks
from kg_dist.forecasting.fitting import own_shortlists
from kg_dist.forecasting.forecaster import Forecaster, Forecasts, taken
from kg_dist.forecasting.moments import held_out_events, sample_events
from kg_dist.forecasting.recency import REPEATING, TIME_INPUTS
from kg_dist.forecasting.timeline import Timeline
from kg_dist.graph.events import Events, Times
from kg_dist.graph.known import KnownAnswers
from kg_dist.graph.queries import Ids, Queries
from kg_dist.graph.scope import EvaluationScope
from kg_dist.ranking.reranker import folds_of
from kg_dist.ranking.retrievers.base import FirstStage
from kg_dist.ranking.top import OnProgress, ignore_progress
from kg_dist.store.graph import PreparedGraph

_ALONE = {"repeating": REPEATING, "rules": "rule by age: noisy or"}
"""What ranks by one input."""


@dataclass(frozen=True)
class ForecastEvaluator:
    """Its methods are collective."""

    config: Config
    graph: PreparedGraph
    scope: EvaluationScope
    timeline: Timeline
    embedding: FirstStage
    forecaster: Forecaster | None
    """None for a model without rules, whose embedding ranks alone."""
    group: Group

    def split(self, split: str, events: Events, on_progress: OnProgress = ignore_progress) -> Evaluation | None:
        """events: all of the graph's."""
        found = self.of(held_out_events(self.graph, events, split, self.scope), on_progress, split == "valid")
        if found and split == "valid":  # No later event is in its filter.
            found.figures["selection_mrr"] = found.figures["filtered"]["mrr"]
        return found

    def of(
        self, events: Events, on_progress: OnProgress, is_held_out: bool = False, misses: Unknown | None = None
    ) -> Evaluation | None:
        """events: which the timeline has. is_held_out: each is ranked by the member that was fitted without it."""
        events = events.take(np.flatnonzero(self.scope.asked(events.triples).any(axis=1)))
        if not (available := len(events.times)):
            return None
        sample = sample_events(events, self.config.eval.max_triples, self.config.seed)
        misses = (misses or Unknown()).thinned(len(sample.times) / available, self.config.seed)
        ranks = self.ranks(sample, on_progress, is_held_out)
        tails = Queries.one_side(sample.triples, self.graph.relation_count, ask_head=False)
        is_repeat = ~np.isnan(self.timeline.latest_times(tails, sample.times))
        figures = self._figures(sample, ranks, is_repeat, misses)
        figures["sampled_from"] = available if available > len(sample.times) else None
        found = Ranks(ranks["raw"], ranks["filtered"])
        return Evaluation(figures, sample.triples, found, ranks["popular"], is_repeat, sample.times)

    def ranks(self, events: Events, on_progress: OnProgress, is_held_out: bool) -> dict[str, RankArray]:
        """[events, 2] of each kind."""
        is_asked, allowed = self.scope.asked(events.triples), self.scope.candidates
        queries, times = events.both_sides(self.graph.relation_count)
        queries, times = queries.take(np.flatnonzero(is_asked)), times[is_asked.ravel()]
        known, everyone = self.timeline.answers_at(queries, times), (0, self.graph.entity_count)
        raw_popular, popular = 1 + count_more_popular(self.graph, queries, known, everyone, allowed)
        found = {"popular": popular, "raw popular": raw_popular}
        if self.forecaster is None:
            found["raw"], found["filtered"] = self.embedding.ranks(queries, [known], allowed, on_progress)
        else:
            own = list(self._forecast_ranks(self.forecaster, queries, times, known, is_held_out, on_progress))
            for these, ranks in (pair for each in self.group.gather(own) for pair in each):
                for kind, values in ranks.items():
                    found.setdefault(kind, np.empty(len(times)))[these] = values
        by_event = {kind: np.full(is_asked.shape, np.nan) for kind in found}
        for kind, values in found.items():
            by_event[kind][is_asked] = values
        return by_event

    def _forecast_ranks(
        self,
        forecaster: Forecaster,
        queries: Queries,
        times: Times,
        known: KnownAnswers,
        is_held_out: bool,
        on_progress: OnProgress,
    ) -> Iterator[tuple[Ids, dict[str, RankArray]]]:
        allowed = np.ones(len(forecaster.trained), bool) if self.scope.candidates is None else self.scope.candidates
        for forecasts, asking, rows, done in own_shortlists(forecaster, queries, times, self.group):
            logits, folds = forecaster.logits(forecasts), folds_of(queries.take(asking))
            logits = logits[folds, rows] if is_held_out else logits.mean(dim=0)[rows]
            alone = [TIME_INPUTS.index(name) for name in _ALONE.values()]
            forecasts = taken(forecasts._replace(inputs=forecasts.inputs[..., alone]), rows)
            for some, scores in forecaster.all_scores(forecasts, logits):
                these = asking[some]
                rivals = np.tile(allowed, (len(these), 1))
                rivals[np.arange(len(these)), queries.answers[these]] = False
                ranks = {"raw": _ranks(scores, queries.answers[these], rivals)}
                rivals[known.take(these).pairs()] = False
                ranks["filtered"] = _ranks(scores, queries.answers[these], rivals)
                for column, kind in enumerate(_ALONE):
                    _fill_with_input(scores, taken(forecasts, some), column)
                    ranks[kind] = _ranks(scores, queries.answers[these], rivals)
                yield these, ranks
            on_progress(done)

    def _figures(
        self, events: Events, found: dict[str, RankArray], is_repeat: np.ndarray, misses: Unknown
    ) -> dict[str, Any]:
        relations = self.graph.relations.take(events.triples[:, 1])
        ranks = {kind: np.vstack([each, np.where(misses.is_asked, np.inf, np.nan)]) for kind, each in found.items()}
        both, is_repeat = (ranks["filtered"], ranks["popular"]), np.append(is_repeat, [False] * len(misses.relations))
        categories = relations["category"].fill_null("unseen").to_pylist() + ["unseen"] * len(misses.relations)
        alone = {kind: rank_metrics(ranks[kind], both[1]) if kind in ranks else None for kind in _ALONE}
        return {
            "triples": len(is_repeat),
            "question": self.scope.described(),
            "is_forecast": True,
            "repeats": int(is_repeat.sum()),
            "filtered": rank_metrics(*both),
            "raw": rank_metrics(ranks["raw"], ranks["raw popular"]),
            "novel": rank_metrics(*(each[is_repeat == 0] for each in both)),
            "repeated": rank_metrics(*(each[is_repeat == 1] for each in both)),
            "repeating_the_past": alone["repeating"],
            "by_stage": {"embedding": None if self.forecaster else rank_metrics(*both), "rules": alone["rules"]},
            "by_side": by_side(*both),
            "by_relation": by_group(*both, [*relations["label"].to_pylist(), *misses.relations]),
            "by_category": by_group(*both, categories),
            "classification": None,
        }


def _ranks(scores: torch.Tensor, answers: Ids, rivals: np.ndarray) -> RankArray:
    """scores, rivals: [queries, entities]"""
    own = scores.numpy()[np.arange(len(answers)), answers][:, None]
    higher, no_lower = (
        np.count_nonzero(each & rivals, axis=1) for each in (scores.numpy() > own, scores.numpy() >= own)
    )
    return 1 + (higher + no_lower) / 2


def _fill_with_input(scores: torch.Tensor, forecasts: Forecasts, column: int) -> None:
    """All outside the shortlist tie with its lowest."""
    rows, places = (forecasts.candidates >= 0).nonzero()
    values = forecasts.inputs[..., column]
    scores.copy_(values.amin(dim=1, keepdim=True).expand_as(scores))
    scores[rows, forecasts.candidates[rows, places]] = values[rows, places]

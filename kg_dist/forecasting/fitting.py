"""Fits the forecasts' re-ranker on the events of the validation period, each from what came before it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from kg_dist.core.events import Report, Stage
from kg_dist.distributed.group import Group
from kg_dist.forecasting.forecaster import Forecaster, Forecasts
from kg_dist.forecasting.moments import distinct_moments
from kg_dist.forecasting.recency import REPEATING
from kg_dist.graph.events import Events, Times
from kg_dist.graph.queries import Ids, Queries
from kg_dist.ranking.reranker import METHODS, Reranker, folds_of
from kg_dist.reranking.fitting import Examples, Recipe, fit_best
from kg_dist.reranking.validation import Found, joined

# The same pairs come up again and again, and a freer network would learn them by heart.
_RECIPE = Recipe(("rule by age: best", "rule by age: second", "rule by age: third", REPEATING), 1.0, 0.05)


def own_shortlists(
    forecaster: Forecaster, queries: Queries, times: Times, group: Group
) -> Iterator[tuple[Forecasts, Ids, Ids, float]]:
    """This worker's share. With each come the queries that it serves, their rows in it, and the fraction done."""
    firsts, positions = distinct_moments(queries, times)
    mine = firsts[group.rank :: group.size]
    own_positions = np.where(positions % group.size == group.rank, positions // group.size, -1)
    for forecasts in forecaster.shortlists(queries.take(mine), times[mine]):
        these = np.flatnonzero((forecasts.span.start <= own_positions) & (own_positions < forecasts.span.stop))
        yield forecasts, these, own_positions[these] - forecasts.span.start, forecasts.span.stop / len(mine)


def fit_forecasts(
    forecaster: Forecaster, events: Events, seed: int, group: Group, report: Report
) -> tuple[Reranker, dict[str, Any]]:
    """Collective. Also returns what was chosen, for `metrics.json`."""
    count, names = forecaster.stage.first.relation_count, forecaster.input_names
    shards = group.gather_at_rank_zero(list(_examples(forecaster, *events.both_sides(count), group, report)))
    fit = None
    if group.is_rank_zero and any(shards):
        fit = fit_best(joined(shards), names, 2 * count, seed, True, _RECIPE)
    reranker, method, mrr = Reranker.unfitted(names, 2 * count), METHODS[0], {}
    if fit := group.gather(fit)[0]:
        method, mrr = fit.method, fit.mrr
        if fit.ensemble is not None:
            reranker = Reranker(names, [fit.ensemble], np.zeros_like(fit.rows), fit.rows)

    def named(method: str) -> str:
        return REPEATING if method == METHODS[0] else method

    shortlist_mrr = {named(each): value for each, value in mrr.items()}
    return reranker, {"method": named(method), "queries": 2 * len(events.times), "shortlist_mrr": shortlist_mrr}


def _examples(forecaster: Forecaster, queries: Queries, times: Times, group: Group, report: Report) -> Iterator[Found]:
    known, folds = forecaster.recency.timeline.answers_at(queries, times), folds_of(queries)
    for forecasts, these, rows, done in own_shortlists(forecaster, queries, times, group):
        is_answer = forecasts.candidates[rows] == queries.answers[these, None]
        these, rows, is_answer = (each[is_answer.any(axis=1)] for each in (these, rows, is_answer))
        candidates = forecasts.candidates[rows]
        is_wrong = (candidates >= 0) & ~known.take(these).contains(candidates.T.clip(0)).T
        kept, rows = np.unique(rows, return_inverse=True)
        columns = rows, queries.relation_ids[these], is_answer.argmax(axis=1), is_wrong, folds[these]
        yield Examples(forecasts.inputs[kept].clamp_(-6e4, 6e4).half(), *map(torch.from_numpy, columns)), these
        report(Stage("Gathering evidence", round(1000 * done), 1000))

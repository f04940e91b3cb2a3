"""What fitting and evaluation do instead for a graph that is split by time."""

from typing import Any

import numpy as np

from kg_dist.config.schema import Config
from kg_dist.core.events import Report, stage_progress
from kg_dist.distributed.group import Group
from kg_dist.forecasting.evaluation import ForecastEvaluator
from kg_dist.forecasting.fitting import fit_forecasts
from kg_dist.forecasting.moments import held_out_events, sample_events, trained_until
from kg_dist.forecasting.probability import fit_probability
from kg_dist.forecasting.rules_by_age import RulesByAge
from kg_dist.forecasting.stored import ForecastModel
from kg_dist.forecasting.timeline import Timeline, TimeScales
from kg_dist.graph.events import Events
from kg_dist.graph.scope import EvaluationScope
from kg_dist.ranking.tiers import SecondStage
from kg_dist.reranking.limits import most_fitted_triples
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.model import FORECASTS
from kg_dist.training.stages.draft import Draft


def fit_forecast_model(
    config: Config, graph: PreparedGraph, draft: Draft, stage: SecondStage, group: Group, report: Report
) -> dict[str, Any]:
    """Collective. Writes it into the model, and returns how its re-ranker was chosen. It never sees the test period."""
    events = Events.of_graph(graph).within(-np.inf, graph.period("test")[0])
    scales, start = TimeScales.of(events.within(*graph.period("train"))), graph.period("valid")[0]
    timeline = Timeline.of(events.with_mirrors(graph), graph.relation_count, scales.half_lives)
    rules = RulesByAge.counted(timeline, scales.age_limits, 2 * graph.relation_count, start)
    model = ForecastModel(scales, rules, trained_until(graph, events))
    given = stage.first, stage.rule_features, draft.scope, timeline, graph.entity_count
    valid = held_out_events(graph, events, "valid", EvaluationScope(graph, None, draft.scope.left_out))
    sample = sample_events(valid, most_fitted_triples(config, graph), config.seed)
    reranker, choice = fit_forecasts(model.forecaster(*given), sample, config.seed, group, report)
    if group.is_rank_zero:
        model, end = model._replace(reranker=reranker), events.times.max() + scales.step[0]
        # A short validation period cannot show what happens further ahead.
        horizon = min(scales.half_lives[1], end - valid.times.min(initial=end - scales.step[0]))
        probability = fit_probability(model.forecaster(*given), valid.times, end, horizon, config.seed)
        draft.writer.part(FORECASTS, model._replace(probability=probability, horizon=horizon).tensors())
    return choice


def forecast_figures(
    config: Config, graph: PreparedGraph, draft: Draft, stage: SecondStage | None, group: Group, report: Report
) -> dict[str, Any]:
    """Collective. `valid`, `test` and `probability` of `metrics.json`."""
    model, events = ForecastModel.from_tensors(draft.part(FORECASTS)) if stage else None, Events.of_graph(graph)
    timeline = Timeline.of(events.with_mirrors(graph), graph.relation_count, model.scales.half_lives if model else None)
    first, forecaster = stage.first if stage else draft.embedding(), None
    if model and stage:
        forecaster = model.forecaster(first, stage.rule_features, draft.scope, timeline, graph.entity_count)
    evaluator = ForecastEvaluator(config, graph, draft.scope, timeline, first, forecaster, group)
    found = {
        split: evaluator.split(split, events, stage_progress(report, f"Evaluating {split}"))
        for split in ("valid", "test")
    }
    figures = {split: evaluation and evaluation.figures for split, evaluation in found.items()}
    return figures | ({"probability": model.described_probability(graph)} if model else {})

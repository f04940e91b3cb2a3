"""Evaluates a stored model, in this process."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import torch

from kg_dist.config.parsing import inherited_options, only_these, with_defaults
from kg_dist.config.schema import SCOPE_KEYS, Config, EvalOptions, Source, flatten
from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath
from kg_dist.core.text import spelt_time
from kg_dist.distributed.group import Group
from kg_dist.evaluation.evaluator import Evaluation, Unknown
from kg_dist.graph.events import Events
from kg_dist.graph.scope import EvaluationScope, of_type
from kg_dist.inference.answers.predictions import known_rows
from kg_dist.inference.changes.changed import with_links
from kg_dist.inference.changes.other_graph import on_other_graph
from kg_dist.inference.changes.updating import read_dated_facts, read_links
from kg_dist.inference.labels import ids_of_triples, labels_of_triples
from kg_dist.inference.layouts import layout_for
from kg_dist.inference.loaded import LoadedModel
from kg_dist.ingest.model_inputs import read_facts, read_triples
from kg_dist.ops.choice import choose_kernels
from kg_dist.ranking.top import OnProgress, ignore_progress
from kg_dist.store.files import replacing
from kg_dist.store.graph import COLUMNS

if TYPE_CHECKING:
    from kg_dist.forecasting.evaluation import ForecastEvaluator

log = logging.getLogger(__name__)


def evaluate_model(
    model: LoadedModel,
    files: Any,
    options: Mapping[str, Any],
    ranks_file: AnyPath | None,
    links: Any = None,
    graph: Any = None,
    on_progress: OnProgress = ignore_progress,
) -> dict[str, Any]:
    asked = only_these(options, "input.", "eval.max_triples", *SCOPE_KEYS)
    if (graph is not None or not model.has_vectors) and files is None:
        raise UserError("The run's test triples are not about another graph. Give a file of triples to evaluate on it.")
    inherited = inherited_options(model.config, flatten(options))
    kept = {key: inherited[key] for key in SCOPE_KEYS if key in inherited}
    kept |= {"seed": model.config.seed, "eval.max_triples": model.config.eval.max_triples}
    config = with_defaults(asked, kept, Source.INHERITED)
    if graph is not None:
        model = on_other_graph(model, read_facts(graph, layout_for(model, graph, asked)))
    if links is not None:
        model = with_links(model, read_links(model, links, asked))
    kernels, _ = choose_kernels(model.config, torch.device("cpu"))
    evaluator = model.evaluator(config, kernels)
    more: dict[str, Any] = {}
    if model.has_events:
        evaluation, more = _of_forecasts(model, files, asked, config, on_progress)
    elif files is None:
        evaluation = evaluator.split("test", on_progress)
    else:
        rows = read_triples(files, layout_for(model, files, asked))
        rows = rows.unique(maintain_order=True) if config.input.duplicates == "merge" else rows
        ids = ids_of_triples(model.entities, model.relations, rows)
        is_known = known_rows(model, rows, ids, "triples")
        true, false = (
            ids.filter(is_known & (rows["true"] == truth)).to_numpy().astype(np.int64) for truth in (True, False)
        )
        missed = ~is_known & rows["true"]
        unknown = _within_scope(model, config.eval, rows.filter(missed)["relation"], ids.filter(missed))
        evaluation, more = (
            evaluator.other_triples(true, false, unknown, on_progress),
            {"unknown": int((~is_known).sum())},
        )
    if evaluation is None:
        if files is None and not (model.graph.event_count if model.has_events else model.graph.triple_count)("test"):
            raise UserError(
                f"The model in {model.stored.folder} has no test triples. Give a file of triples to evaluate."
            )
        raise UserError(f"No true triple fits {', '.join(SCOPE_KEYS)}. Use eval.side=both to ask about them all.")
    if ranks_file:
        with replacing(ranks_file) as stream:
            _ranks_table(model, evaluation).write_parquet(stream)
    return evaluation.figures | more


def forecast_evaluator(model: LoadedModel, config: Config, more: Events | None = None) -> "ForecastEvaluator":
    """more: events that join the model's."""
    from kg_dist.forecasting.evaluation import ForecastEvaluator

    timeline = model.timeline if more is None else model.timeline_of(Events.joined([model.events, more]))
    forecaster = model.forecaster_on(timeline) if model.can_forecast else None
    scope = EvaluationScope(model.graph_in_use, config.eval, model.earlier_train)
    return ForecastEvaluator(config, model.graph_in_use, scope, timeline, model.embedding(), forecaster, Group())


def _of_forecasts(
    model: LoadedModel, files: Any, layout: Config, config: Config, on_progress: OnProgress
) -> tuple[Evaluation | None, dict[str, Any]]:
    """A file's events are each asked for from the model's and its own earlier ones."""
    if files is None:
        return forecast_evaluator(model, config).split("test", model.events, on_progress), {}
    from kg_dist.forecasting.moments import trained_until

    rows = read_dated_facts(model, files, layout).filter("true").unique([*COLUMNS, "time"], maintain_order=True)
    ids, times = ids_of_triples(model.entities, model.relations, rows), rows["time"]
    if count := (times <= (until := trained_until(model.graph, model.parts.events))).sum():
        raise UserError(
            f"{count:,} of the events are from the time that the model was trained on. "
            f"Give only those after {spelt_time(until, model.graph.kind_of_times())}."
        )
    is_known = known_rows(model, rows, ids, "triples")
    events = Events(ids.filter(is_known).to_numpy().astype(np.int64), times.filter(is_known).to_numpy())
    unknown = _within_scope(model, config.eval, rows.filter(~is_known)["relation"], ids.filter(~is_known))
    evaluation = forecast_evaluator(model, config, events).of(events, on_progress, misses=unknown)
    return evaluation, {"unknown": int((~is_known).sum())}


def _within_scope(model: LoadedModel, options: EvalOptions, relations: pl.Series, ids: pl.DataFrame) -> Unknown:
    """ids: null for a label that the model lacks. Such an entity may be of any type."""
    is_asked = np.tile([options.side != "head", options.side != "tail"], (len(ids), 1))
    if options.relations:
        is_asked &= relations.is_in(options.relations).to_numpy()[:, None]
    if options.candidate_type is not None:
        answers = ids.select("tail", "head").cast(pl.Int64).fill_null(-1).to_numpy()
        is_asked &= of_type(model.types, options.candidate_type)[answers] | (answers < 0)
    counted = np.flatnonzero(is_asked.any(axis=1))
    return Unknown(relations.gather(counted).to_list(), is_asked[counted])


def _ranks_table(model: LoadedModel, evaluation: Evaluation) -> pl.DataFrame:
    kinds = {
        "rank": evaluation.ranks.filtered,
        "raw_rank": evaluation.ranks.raw,
        "popularity_rank": evaluation.by_popularity,
    }
    ranks = [
        pl.Series(f"{side}_{kind}", values[:, at], nan_to_null=True)
        for kind, values in kinds.items()
        for side, at in (("head", 1), ("tail", 0))
    ]
    heads, _, tails = evaluation.triples.T
    labels = labels_of_triples(model.entities, model.relations, evaluation.triples)
    names = model.entities.names_of(head_name=heads, tail_name=tails)
    if evaluation.times is None:
        return labels.with_columns(*ranks, in_train=evaluation.in_train, **names).sort(COLUMNS)
    times = pl.Series("time", evaluation.times)
    times = times.cast(pl.Int64).cast(pl.Datetime("us")) if model.graph.kind_of_times() == "dates" else times
    return labels.with_columns(times, *ranks, is_repeat=evaluation.in_train, **names).sort("time", *COLUMNS)

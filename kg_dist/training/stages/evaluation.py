"""The last stage: it measures the model, fits its thresholds and its probability, and finishes the run."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from kg_dist.core.events import Note, Report, stage_progress
from kg_dist.distributed.group import Group
from kg_dist.evaluation.evaluator import Evaluator
from kg_dist.graph.facts import TRAIN, Splits, answering_splits
from kg_dist.graph.model_index import written_index
from kg_dist.probability.fitting import fit_probability
from kg_dist.probability.model import Probability
from kg_dist.ranking.predictor import Predictor
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.model import (
    CALIBRATION,
    EMBEDDING_THRESHOLDS,
    PROBABILITY,
    RULES_CALIBRATION,
    THRESHOLDS,
    ModelWriter,
)
from kg_dist.store.tensors import Tensors
from kg_dist.training.job import TrainingJob
from kg_dist.training.stages.draft import Draft
from kg_dist.training.stages.rules import RuleStages

if TYPE_CHECKING:
    from kg_dist.ranking.tiers import SecondStage

_HELD_OUT = ("valid", "test")


def evaluate_model(
    job: TrainingJob, graph: PreparedGraph, group: Group, report: Report, rules: RuleStages | None
) -> None:
    """Collective."""
    config, draft = job.config, Draft(job, graph, group, after="fit" if rules else "train")
    writer = draft.writer
    report(Note(f"Evaluating the model of epoch {draft.notes['how']['best_epoch']}."))
    second = rules.second_stage(draft) if rules else None
    figures: dict[str, Any] = {}
    parts: dict[str, Tensors] = {}
    if not (graph.events and rules):
        figures, parts = _for_missing_facts(job, graph, draft, second, group, report, rules)
    if graph.events:
        from kg_dist.training.stages.forecasts import forecast_figures

        started = time.perf_counter()
        figures |= forecast_figures(config, graph, draft, second, group, report)
        figures["seconds"] = time.perf_counter() - started
        none = torch.full([graph.relation_count], torch.nan, dtype=torch.float64)
        parts = parts or {
            PROBABILITY: {},
            CALIBRATION: {EMBEDDING_THRESHOLDS: none},
            RULES_CALIBRATION: {THRESHOLDS: none},
        }
    count, seconds = sum(figures[split]["triples"] for split in _HELD_OUT if figures[split]), figures.pop("seconds")
    speed = {"eval_triples_per_second": count / seconds if count else None}
    group.each_or_refusal(lambda: writer.copy_graph(graph, group.rank, group.size))
    group.each_or_refusal(lambda: _write_index(graph, writer) if group.rank == group.size - 1 else None)
    if group.is_rank_zero:
        for name, tensors in parts.items():
            writer.part(name, tensors)

    notes = draft.with_written()
    if group.is_rank_zero:
        writer.finish(config, notes["how"]["best_epoch"], notes["files"], notes["checksums"], answering_splits(graph))
        figures |= {key: notes.get(key) for key in ("rules", "text", "vector_index")}
        draft.run.finish(figures | {"speed": notes["speed"] | speed, "workers": notes["workers"]} | notes["how"])


def _for_missing_facts(
    job: TrainingJob,
    graph: PreparedGraph,
    draft: Draft,
    second: "SecondStage | None",
    group: Group,
    report: Report,
    rules: RuleStages | None,
) -> tuple[dict[str, Any], dict[str, Tensors]]:
    """The figures with the `seconds` that they took, and the model's parts that are fitted on validation triples."""
    started, config, scope, inherited = time.perf_counter(), job.config, draft.scope, draft.inherited
    whole = Predictor(second.first if second else draft.embedding(), second, group)
    whole = replace(whole, unlinked=rules.unlinked(draft, second)) if rules and second else whole
    # Without rules the workers divide the candidates, and with them the queries.
    evaluated = (
        whole if rules or group.size == 1 or draft.notes.get("vector_index") else Predictor(draft.embedding_on(group))
    )

    def predictor_on(splits: Splits | None) -> Predictor:
        if not rules or splits == TRAIN:
            return evaluated
        return whole.on(rules.paths_through(splits or answering_splits(graph)))

    kept = {} if graph.triple_count("valid") else inherited
    thresholds = kept[RULES_CALIBRATION][THRESHOLDS].numpy() if rules and RULES_CALIBRATION in kept else None
    evaluator, figures = Evaluator(config, graph, predictor_on, thresholds, scope.left_out), {}
    for split in () if graph.events else _HELD_OUT:
        found = evaluator.split(split, stage_progress(report, f"Evaluating {split}"))
        figures[split] = found and found.figures
    seconds = time.perf_counter() - started
    probability = fit_probability(
        config, graph, whole, evaluator.validation(), scope, stage_progress(report, "Fitting the probability")
    ) or Probability.from_tensors(inherited.get(PROBABILITY, {}))
    if probability and config.probability.missing:
        probability = probability.for_missing(config.probability.missing)
    parts = {
        PROBABILITY: probability.tensors() if probability else {},
        CALIBRATION: kept.get(CALIBRATION) or {EMBEDDING_THRESHOLDS: torch.tensor(evaluator.embedding_thresholds())},
    }
    if rules:
        parts[RULES_CALIBRATION] = {THRESHOLDS: torch.tensor(evaluator.thresholds())}
    return figures | {"probability": probability and probability.described(), "seconds": seconds}, parts


def _write_index(graph: PreparedGraph, writer: ModelWriter) -> None:
    with written_index(graph, answering_splits(graph)) as files:
        writer.index(files)

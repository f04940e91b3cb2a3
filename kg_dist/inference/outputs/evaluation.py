"""Evaluates a stored model, in this process."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
import torch

from kg_dist.config.parsing import inherited_options, only_these, with_defaults
from kg_dist.config.schema import SCOPE_KEYS, Source, flatten
from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath
from kg_dist.evaluation.evaluator import Evaluation, Evaluator
from kg_dist.inference.answers.predictions import known_rows
from kg_dist.inference.labels import ids_of_triples, labels_of_triples
from kg_dist.inference.loaded import LoadedModel
from kg_dist.inference.unseen_entities import with_unseen_entities
from kg_dist.ingest.model_inputs import read_facts, read_triples
from kg_dist.ops.choice import choose_kernels
from kg_dist.ranking.top import OnProgress, ignore_progress
from kg_dist.store.files import replacing
from kg_dist.store.graph import COLUMNS, Triples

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
        from kg_dist.inference.unseen_graph import on_unseen_graph

        model = on_unseen_graph(model, read_facts(graph, model.input_options(asked)))
    if links is not None:
        model = with_unseen_entities(model, read_facts(links, model.input_options(asked)))
    kernels, _ = choose_kernels(model.config, torch.device("cpu"))
    evaluator = Evaluator(config, model.facts, model.predictor(kernels), model.thresholds())
    if files is None:
        evaluation, more = evaluator.split("test", on_progress), {}
        if model.config.train.init_from:
            log.info("This run started from another. Its metrics.json says whether that one saw any test triples.")
    else:
        rows = read_triples(files, model.input_options(asked))
        true, false, unknown = _known_to(
            model, rows.unique(maintain_order=True) if config.input.duplicates == "merge" else rows
        )
        evaluation, more = evaluator.other_triples(true, false, on_progress), {"unknown": unknown}
    if evaluation is None:
        if files is None and not model.graph.triple_count("test"):
            raise UserError(
                f"The model in {model.stored.folder} has no test triples. Give a file of triples to evaluate."
            )
        raise UserError(f"No true triple fits {', '.join(SCOPE_KEYS)}. Use eval.side=both to ask about them all.")
    if ranks_file:
        with replacing(ranks_file) as stream:
            _ranks_table(model, evaluation).write_parquet(stream)
    return evaluation.figures | more


def _known_to(model: LoadedModel, rows: pl.DataFrame) -> tuple[Triples, Triples, int]:
    """The true and the false triples whose labels the model has, and the number of the others."""
    ids = ids_of_triples(model.entities, model.relations, rows)
    is_known = known_rows(model, rows, ids, "triples")
    true, false = (
        ids.filter(is_known & (rows["true"] == truth)).to_numpy().astype(np.int64) for truth in (True, False)
    )
    return true, false, int((~is_known).sum())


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
    return labels.with_columns(*ranks, in_train=evaluation.in_train, **names).sort(COLUMNS)

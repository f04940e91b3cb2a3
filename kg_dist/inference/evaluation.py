"""Evaluates a stored model, in this process."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import torch

from kg_dist.config import flatten
from kg_dist.errors import UserError
from kg_dist.evaluation.evaluator import Evaluator
from kg_dist.inference.labels import Labels
from kg_dist.inference.stored import load_scorer, load_vectors
from kg_dist.ingest.inputs import RawInput, resolve_input
from kg_dist.kernels.choice import choose_kernels
from kg_dist.options import load_config, with_defaults
from kg_dist.store.graph import COLUMNS, PreparedGraph, Triples
from kg_dist.store.model import StoredModel
from kg_dist.store.places import Place

log = logging.getLogger(__name__)


def evaluate_model(path: Place, files: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    asked = load_config(None, options)
    for key in flatten(options):
        if not key.startswith(("input.", "eval.max_triples")):
            raise UserError(
                f"{key} cannot change a trained model. Evaluation takes eval.max_triples and input. options."
            )
    stored = StoredModel(path)
    graph = stored.graph
    config = with_defaults(asked, {"seed": stored.config.seed, "eval.max_triples": stored.config.eval.max_triples})
    kernels, _ = choose_kernels(stored.config, torch.device("cpu"))
    scorer = load_scorer(stored, kernels)
    evaluator = Evaluator(config, graph, scorer, load_vectors(stored, scorer))
    if files is None:
        if (result := evaluator.split("test")) is None:
            raise UserError(f"The run in {path} has no test triples. Give a file of triples to evaluate.")
        return result

    source = resolve_input(files, config.input)
    if not isinstance(source, RawInput):
        raise UserError(f"{source.folder} is a prepared graph. Give a file of triples by their labels.")
    # The blank nodes of these files are never those that the model was trained on.
    dump = replace(source, sources=[replace(file, scope=f"evaluated/{file.scope}") for file in source.sources]).read()
    if dump.left_out["skipped"]:
        log.warning("Bad rows skipped: %d.", dump.left_out["skipped"])
    rows = dump.rows.drop("split")
    true, false, unknown = _known_to(graph, rows.unique() if config.input.duplicates == "merge" else rows)
    return evaluator.other_triples(true, false) | {"unknown": unknown}


def _known_to(graph: PreparedGraph, rows: pl.DataFrame) -> tuple[Triples, Triples, int]:
    """The true and the false triples whose labels the model has, and the number of the others."""
    rows = rows.with_columns(labels=pl.concat_list(COLUMNS))
    entities, relations = Labels.of_entities(graph), Labels.of_relations(graph)
    rows = rows.with_columns(
        entities.ids_of(rows["head"]), relations.ids_of(rows["relation"]), entities.ids_of(rows["tail"])
    )
    known, unknown = rows.drop_nulls(), rows.filter(pl.any_horizontal(pl.col(COLUMNS).is_null()))
    if len(unknown):
        example = tuple(unknown["labels"].sort()[0])
        if not known["true"].any():
            raise UserError(f"Every triple has a label that the model lacks, such as {example}. Check input.columns.")
        log.warning("Left out %d triples with a label that the model lacks, such as %s.", len(unknown), example)
    true, false = (known.filter(true=truth).select(COLUMNS).to_numpy().astype(np.int64) for truth in (True, False))
    return true, false, len(unknown)

"""Several runs' ranks of the same test triples, side by side."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import torch

from kg_dist.config.fields import Stage
from kg_dist.config.parsing import spell
from kg_dist.config.schema import SCOPE_KEYS, EvalOptions, declared
from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath
from kg_dist.distributed.group import Group
from kg_dist.evaluation.metrics import RankArray, mean_reciprocal_rank, paired_difference
from kg_dist.evaluation.ranks import RankingTask
from kg_dist.evaluation.samples import sample_split
from kg_dist.graph.events import Events
from kg_dist.graph.facts import splits_for_ranking
from kg_dist.graph.scope import EvaluationScope
from kg_dist.inference.labels import ids_of_triples, labels_of_triples
from kg_dist.inference.loaded import LoadedModel
from kg_dist.inference.outputs.evaluation import forecast_evaluator
from kg_dist.ops.choice import choose_kernels
from kg_dist.ranking.top import ignore_progress
from kg_dist.store.graph import COLUMNS
from kg_dist.store.model import StoredModel

log = logging.getLogger(__name__)

_SEEDS = ("seed", "prepare.seed")


def compare_runs(folders: Sequence[AnyPath]) -> pl.DataFrame:
    """One model is in memory at a time."""
    if len(folders) < 2:
        raise UserError("Give at least two runs to compare.")
    stored = [StoredModel(folder) for folder in folders]
    _refuse_other_questions(folders, stored)
    first, most = LoadedModel(stored[0]), min(each.config.eval.max_triples for each in stored)
    scope = EvaluationScope(first.graph, first.config.eval)
    times = None
    if first.has_events:
        from kg_dist.forecasting.moments import held_out_events, sample_events

        sample, times = sample_events(
            held_out_events(first.graph, first.events, "test", scope), most, first.config.seed
        )
    else:
        sample = sample_split(first.graph, "test", most, first.config.seed, scope=scope)
    if not len(sample):
        raise UserError(f"{folders[0]} has no test triples to compare on. Train with a split.test above 0.")
    asked = labels_of_triples(first.entities, first.relations, sample).with_columns(time=times)
    # No run is asked about a triple that any of them descends from training on.
    for model in map(LoadedModel, stored):
        if model.earlier_train is not None:
            asked = asked.join(labels_of_triples(model.entities, model.relations, model.earlier_train), COLUMNS, "anti")
    if not len(asked):
        raise UserError(
            "A model that one of these runs started from was trained on all the test triples. Compare other runs."
        )
    if count := len(sample) - len(asked):
        log.info("%s test triples are left out: a model that a run started from was trained on them.", f"{count:,}")
    ranks = [_ranks(LoadedModel(each), asked, first.config.eval) for each in stored]
    differences = [(0.0, 0.0, 0.0), *(paired_difference(each, ranks[0]) for each in ranks[1:])]
    table = pl.DataFrame({"run": list(map(str, folders)), "mrr": list(map(mean_reciprocal_rank, ranks))})
    table = table.hstack(pl.DataFrame(differences, ["difference", "difference_low", "difference_high"], orient="row"))
    options = [each.config.flat() for each in stored]
    differing = {key: [each.get(key) for each in options] for key in _keys(stored)}
    differing = {key: values for key, values in differing.items() if len(set(map(spell, values))) > 1}
    table = table.with_columns(_column(key, values) for key, values in differing.items())
    return _with_seed_groups(table.with_columns(_data_columns(folders, stored)), stored)


def _keys(stored: Sequence[StoredModel]) -> list[str]:
    return list(dict.fromkeys(key for each in stored for key in each.config.flat()))


def _data_columns(folders: Sequence[AnyPath], stored: Sequence[StoredModel]) -> list[pl.Series]:
    """Where the runs' data differ, that may explain more than their options do."""
    figures = {
        "entities": [each.graph.entity_count for each in stored],
        "train_triples": [each.graph.triple_count("train") for each in stored],
        "also_in_train": [each.graph.manifest["held_out"]["test"]["also_in_train"] for each in stored],
    }
    for folder, count in zip(folders, figures["also_in_train"], strict=True):
        if count > min(figures["also_in_train"]):
            log.warning("%s was trained on %s of the test triples, which flatters it.", folder, f"{count:,}")
    return [pl.Series(name, values) for name, values in figures.items() if len(set(values)) > 1]


def _refuse_other_questions(folders: Sequence[AnyPath], stored: Sequence[StoredModel]) -> None:
    first, expected = stored[0].config.flat(), _test_checksum(stored[0])
    for folder, other in zip(folders[1:], stored[1:], strict=True):
        if _test_checksum(other) != expected:
            raise UserError(
                f"{folder} has other test triples than {folders[0]}. Give all runs the same input, split options and "
                f"prepare.seed={first['prepare.seed']}."
            )
        if key := next((key for key in SCOPE_KEYS if other.config.flat()[key] != first[key]), None):
            log.info("%s is measured on the first run's question, with %s=%s.", folder, key, spell(first[key]))


def _test_checksum(stored: StoredModel) -> int:
    """By label, since ids differ between graphs."""
    model = LoadedModel(stored)
    parts = (labels_of_triples(model.entities, model.relations, part) for part in model.graph.triple_parts("test"))
    if model.has_events:
        events = model.events.within(*model.graph.period("test"))
        rows = labels_of_triples(model.entities, model.relations, events.triples).with_columns(time=events.times)
        return int(rows.hash_rows().to_numpy().sum())
    return sum(int(part.hash_rows().to_numpy().sum()) for part in parts) % 2**64


def _ranks(model: LoadedModel, asked: pl.DataFrame, question: EvalOptions) -> RankArray:
    triples = ids_of_triples(model.entities, model.relations, asked).to_numpy().astype(np.int64)
    if model.has_events:
        evaluator = forecast_evaluator(model, model.config.model_copy(update={"eval": question}))
        return evaluator.ranks(Events(triples, asked["time"].to_numpy()), ignore_progress, False)["filtered"]
    kernels, _ = choose_kernels(model.config, torch.device("cpu"))
    task = RankingTask(model.graph, triples, Group(), scope=EvaluationScope(model.graph, question))
    return task.rank(model.predictor_on(splits_for_ranking(model.graph, "test"), kernels)).filtered


def _column(key: str, values: list[Any]) -> pl.Series:
    is_plain = len({type(value) for value in values} - {type(None)}) == 1 and not any(
        isinstance(v, list) for v in values
    )
    return pl.Series(key, values if is_plain else [None if value is None else spell(value) for value in values])


def _with_seed_groups(table: pl.DataFrame, stored: Sequence[StoredModel]) -> pl.DataFrame:
    """The spread is a standard deviation. A run that is given twice counts once."""
    others = [key for key in _keys(stored) if key not in _SEEDS and declared(key).stage != Stage.EXECUTION]
    runs = table.select(
        "mrr",
        setting=pl.Series(
            [repr([each.graph.manifest["counts"], *map(each.config.flat().get, others)]) for each in stored]
        ),
        seed=pl.Series([repr(list(map(each.config.flat().get, _SEEDS))) for each in stored]),
    )
    figures = {"seeds": pl.len().cast(pl.Int64), "seed_mean": pl.col("mrr").mean(), "seed_spread": pl.col("mrr").std()}
    groups = (
        runs.unique(["setting", "seed"], maintain_order=True)
        .group_by("setting")
        .agg(**figures)
        .filter(pl.col("seeds") > 1)
    )
    joined = runs.join(groups, on="setting", how="left", maintain_order="left")
    return table.hstack(joined.select(list(figures))) if len(groups) else table

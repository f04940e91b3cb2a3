"""The table of changes: a row for each triple, by label, that says what it is now. Its columns are the stored ones."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kg_dist.graph.events import Events
from kg_dist.graph.queries import Queries
from kg_dist.inference.labels import Labels, ids_of_triples
from kg_dist.inference.loaded import LoadedModel
from kg_dist.store.graph import COLUMNS, Triples
from kg_dist.store.updates import SCHEMA

TRUE, FALSE, UNKNOWN, IN_TEST = range(4)
"""What a triple is to a model. One in a test split of the user's own is none of the first three."""


def as_changes(rows: pl.DataFrame | None = None) -> pl.DataFrame:
    """With nulls for the columns that the rows lack."""
    empty = pl.DataFrame(SCHEMA.empty_table())
    return empty if rows is None else pl.concat([empty, rows], how="diagonal_relaxed").cast(empty.schema)


def triple_keys(model: LoadedModel, rows: pl.DataFrame) -> pl.Series:
    """Equal for all spellings of a triple, and for both directions of one whose relation is declared symmetric."""
    keys = pl.DataFrame([model.relations.keys(rows[name]) for name in COLUMNS])
    declared = model.relations.keys(pl.Series(model.graph.options["split.symmetric"] or [], dtype=pl.String))
    head, relation, tail = map(pl.col, COLUMNS)
    is_turned = relation.is_in(declared.implode()) & (head > tail)
    ends = {
        "head": pl.when(is_turned).then(tail).otherwise(head),
        "tail": pl.when(is_turned).then(head).otherwise(tail),
    }
    return keys.with_columns(**ends).to_struct("key")


def each_once(model: LoadedModel, rows: pl.DataFrame) -> pl.DataFrame:
    """As in `prepare`: one that is both true and false is false, repeats' weights add, and the earliest time holds.

    A model with events keeps all of a triple's `times`. One without a time counts as the latest.
    """
    rows, true, weight = rows.with_columns(triple_keys(model, rows)), pl.col("true"), pl.col("weight")
    rows = rows.filter(~(true.fill_null(False) & (~true).any().over("key")))
    summed = pl.when(weight.is_not_null()).then(weight.sum().over("key"))
    rows = rows.with_columns(weight=summed)
    if model.has_events:
        times = pl.coalesce("time", _latest_time(model, rows))
        rows = rows.with_columns(times=pl.when("true").then(times.unique().sort().implode().over("key")))
    return (
        rows.with_columns(time=pl.col("time").min().over("key")).filter(pl.col("key").is_first_distinct()).drop("key")
    )


def _latest_time(model: LoadedModel, rows: pl.DataFrame) -> float:
    return float(np.nanmax(np.append(model.events.times, rows["time"].to_numpy())))


def followed_by(model: LoadedModel, earlier: pl.DataFrame, later: pl.DataFrame) -> pl.DataFrame:
    """Each triple's last row. While it stays true, it keeps its earlier times."""
    rows = pl.concat([earlier, as_changes(later)])
    rows = rows.with_columns(triple_keys(model, rows))
    if model.has_events:
        times = pl.col("times").explode().drop_nulls().unique().sort().implode().over("key")
        rows = rows.with_columns(times=pl.when("true").then(times))
    return rows.filter(pl.col("key").is_last_distinct()).drop("key")


def events_in(model: LoadedModel, rows: pl.DataFrame) -> Events:
    rows = rows.filter(pl.col("times").list.len() > 0).explode("times")
    triples, is_known = resolved(model.entities, model.relations, rows)
    return Events(triples, rows["times"].to_numpy()[is_known])


def with_new_times_only(model: LoadedModel, rows: pl.DataFrame) -> pl.DataFrame:
    """Without the times at which the model has those triples already."""
    if not model.has_events or rows.is_empty():
        return rows
    events = rows.select(*COLUMNS, "times").with_row_index("row").explode("times").drop_nulls("times")
    (triples, is_known), is_old = resolved(model.entities, model.relations, events), np.zeros(len(events), bool)
    tails = Queries.one_side(triples, model.relations.count, ask_head=False)
    is_old[is_known] = model.timeline.answers_at(tails, events["times"].to_numpy()[is_known]).contains(tails.answers)
    new = events.filter(~is_old).group_by("row").agg("times")
    return rows.drop("times").with_row_index("row").join(new, "row", "left", maintain_order="left").select(rows.columns)


def resolved(entities: Labels, relations: Labels, rows: pl.DataFrame) -> tuple[Triples, NDArray[np.bool_]]:
    """The ids of the rows whose labels are all known, and which those are."""
    ids = ids_of_triples(entities, relations, rows).to_numpy().reshape(-1, 3).astype(np.float64)
    is_known = ~np.isnan(ids.sum(axis=1))
    return ids[is_known].astype(np.int64), is_known


def states_given(rows: pl.DataFrame) -> NDArray[np.int64]:
    return (~rows["true"]).cast(pl.Int64).fill_null(UNKNOWN).to_numpy()


def states_in(model: LoadedModel, rows: pl.DataFrame) -> NDArray[np.int64]:
    triples, is_known = resolved(model.entities, model.relations, rows)
    kinds = model.facts.false, model.given, model.known, model.false
    states = np.full(len(rows), UNKNOWN)
    states[is_known] = np.select([kind.contains(triples) for kind in kinds], [FALSE, TRUE, IN_TEST, IN_TEST], UNKNOWN)
    return states

"""The table of changes: a row for each triple, by label, that says what it is now. Its columns are the stored ones.

A model with events has a row for each event instead, and a false one counts as removed: it did not occur.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kg_dist.graph.events import Events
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
    keys = keys.with_columns(rows["time"]) if model.has_events else keys
    return keys.with_columns(**ends).to_struct("key")


def each_once(model: LoadedModel, rows: pl.DataFrame) -> pl.DataFrame:
    """As in `prepare`: one that is both true and false is false, repeats' weights add, and the earliest time holds."""
    rows, true, weight = rows.with_columns(triple_keys(model, rows)), pl.col("true"), pl.col("weight")
    rows = rows.filter(~(true.fill_null(False) & (~true).any().over("key")))
    summed = pl.when(weight.is_not_null()).then(weight.sum().over("key"))
    rows = rows.with_columns(weight=summed, time=pl.col("time").min().over("key"))
    rows = rows.with_columns(pl.when(true).then(true)) if model.has_events else rows
    return rows.filter(pl.col("key").is_first_distinct()).drop("key")


def followed_by(model: LoadedModel, earlier: pl.DataFrame, later: pl.DataFrame) -> pl.DataFrame:
    """Each triple's last row."""
    rows = pl.concat([earlier, as_changes(later)])
    return rows.filter(triple_keys(model, rows).is_last_distinct())


def resolved(entities: Labels, relations: Labels, rows: pl.DataFrame) -> tuple[Triples, NDArray[np.bool_]]:
    """The ids of the rows whose labels are all known, and which those are."""
    ids = ids_of_triples(entities, relations, rows).to_numpy().reshape(-1, 3).astype(np.float64)
    is_known = ~np.isnan(ids.sum(axis=1))
    return ids[is_known].astype(np.int64), is_known


def events_in(model: LoadedModel, rows: pl.DataFrame) -> Events:
    triples, is_known = resolved(model.entities, model.relations, rows)
    return Events(triples, rows["time"].to_numpy()[is_known])


def states_given(rows: pl.DataFrame) -> NDArray[np.int64]:
    return (~rows["true"]).cast(pl.Int64).fill_null(UNKNOWN).to_numpy()


def states_in(model: LoadedModel, rows: pl.DataFrame) -> NDArray[np.int64]:
    triples, is_known = resolved(model.entities, model.relations, rows)
    states = np.full(len(rows), UNKNOWN)
    if model.has_events:
        events = Events(triples, rows["time"].to_numpy()[is_known])
        states[is_known] = np.where(events.are_among(model.events, model.graph), TRUE, UNKNOWN)
        return states
    kinds = model.facts.false, model.given, model.known, model.false
    states[is_known] = np.select([kind.contains(triples) for kind in kinds], [FALSE, TRUE, IN_TEST, IN_TEST], UNKNOWN)
    return states

"""Stores changes with a model. It takes a time that follows the changes, and not the graph."""

import logging
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kg_dist.config.schema import Config
from kg_dist.core.errors import Replaced, UserError
from kg_dist.inference.changes import table
from kg_dist.inference.changes.changed import followed_by_entities, with_changes
from kg_dist.inference.changes.reviews import with_logits
from kg_dist.inference.changes.table import FALSE, TRUE, UNKNOWN
from kg_dist.inference.labels import ids_of_triples
from kg_dist.inference.layouts import layout_for
from kg_dist.inference.loaded import LoadedModel
from kg_dist.ingest.model_inputs import is_empty, read_facts, read_facts_to_store, read_triples
from kg_dist.probability.model import LEAST_FALSE_FRACTION
from kg_dist.store.graph import COLUMNS

log = logging.getLogger(__name__)

RETRAINING_FRACTION = 0.1


def read_update(model: LoadedModel, add: Any, remove: Any, config: Config) -> pl.DataFrame:
    """The rows for `store_update`. Both inputs are read whole before anything is stored."""
    rows = [table.as_changes()]
    if add is not None and not is_empty(add):
        rows.append(table.as_changes(read_dated_facts(model, add, config)))
    if remove is not None and not is_empty(remove):
        if model.has_events:
            removed = read_dated_facts(model, remove, config).select(*COLUMNS, "time")
        else:
            removed = read_triples(remove, layout_for(model, remove, config), has_truth=False).drop("true")
        rows.append(table.as_changes(removed))
    return pl.concat(rows)


def read_dated_facts(model: LoadedModel, given: Any, config: Config) -> pl.DataFrame:
    facts, times = read_facts_to_store(given, layout_for(model, given, config, has_times=True))
    if times and (own := model.graph.kind_of_times()) not in (None, times):
        raise UserError(f"The times to add are {times}, but the graph's are {own}. Write them as the graph's are.")
    if model.has_events and facts["time"].has_nulls():
        raise UserError(
            "This model's facts are events, so each needs its time. Name that column with input.time=COLUMN."
        )
    return facts


def read_links(model: LoadedModel, given: Any, config: Config) -> pl.DataFrame:
    """With their times, if the model takes any notice of those."""
    if model.has_events:
        return read_dated_facts(model, given, config)
    return read_facts(given, layout_for(model, given, config))


def store_update(
    base: LoadedModel,
    rows: pl.DataFrame,
    is_review: NDArray[np.bool_] | None = None,
    entities: pl.DataFrame | None = None,
) -> pl.DataFrame:
    """rows: triples by label, with `true`, which is null for one to remove. Returns a row of counts.

    is_review: [rows], whether each is a verdict on a suggestion. By default all are, if enough of them are false.
    entities: new ones, by their texts.
    """
    if base.has_events:
        is_review = np.zeros(len(rows), bool)
    elif is_review is None:
        true, false = (len(rows.filter(true=truth)) for truth in (True, False))
        is_review = np.full(len(rows), bool(false and false >= LEAST_FALSE_FRACTION * true))
    if base.graph.options["input.trim"]:
        rows = rows.with_columns(pl.col(COLUMNS).str.strip_chars())
    if any((base.relations.keys(rows[name]) == "").any() for name in COLUMNS):
        raise UserError("A triple has a label with nothing visible in it. Mend it, or leave it out.")
    _refuse_contradictions(base, rows)
    rows = table.each_once(base, table.as_changes(rows).with_columns(is_review=is_review))
    with base.stored.updates().locked():
        if base.stored.checked.is_replaced():
            raise Replaced(f"{base.stored.folder} was replaced during the update, which changed nothing. Repeat it.")
        earlier, described = map(pl.DataFrame, base.stored.updates().read_whole()[1:])
        now_described = described if entities is None else followed_by_entities(base, described, entities)
        newly_described = len(now_described) - len(described)
        _refuse_foreign(base, earlier, rows)
        before, wanted = _states_now(base, earlier, rows), table.states_given(rows)
        is_judged = (rows["is_review"] & rows["true"].is_not_null()).to_numpy() & (before == UNKNOWN)
        is_changed = before != wanted
        others, reviews = (rows.filter(mask).drop("is_review") for mask in (is_changed & ~is_judged, is_judged))
        if len(reviews):
            reviews = with_logits(with_changes(base, earlier, described), base, reviews)
        changes = table.followed_by(base, earlier, pl.concat([others, reviews]))
        changes = changes.filter(table.states_in(base, changes) != table.states_given(changes))
        if len(others) or len(reviews) or not now_described.equals(described):
            # What cannot be encoded now could not be when the model is loaded.
            if base.config.text.model or base.config.text.vectors:
                with_changes(base, changes, now_described).text  # noqa: B018
            base.stored.updates().write(changes.to_arrow(), now_described.to_arrow())
    _say_what_is_due(base, changes)
    is_idle = (wanted == FALSE) & _names_a_stranger(base, changes, rows)
    if is_idle.any():
        example = rows.filter(is_idle).select(COLUMNS).row(0)
        log.warning("%s false triples have a label that the model lacks, such as %s.", f"{is_idle.sum():,}", example)
    counts = {
        "added": (wanted == TRUE) & is_changed,
        "removed": (wanted == UNKNOWN) & (before != UNKNOWN),
        "marked_false": (wanted == FALSE) & (before != FALSE) & ~is_idle,
        "unchanged": ~is_changed & (wanted != UNKNOWN) & ~is_idle,
        "not_found": is_idle | ((wanted == UNKNOWN) & (before == UNKNOWN)),
    }
    found = {name: int(mask.sum()) for name, mask in counts.items()}
    return pl.DataFrame(
        [found | {"since_training": len(changes)} | ({} if entities is None else {"entities": newly_described})]
    )


def _states_now(base: LoadedModel, earlier: pl.DataFrame, rows: pl.DataFrame) -> NDArray[np.int64]:
    stored = table.triple_keys(base, earlier).to_frame().with_columns(state=table.states_given(earlier))
    found = table.triple_keys(base, rows).to_frame().join(stored, "key", "left", maintain_order="left")["state"]
    return found.fill_null(pl.Series(table.states_in(base, rows))).to_numpy()


def _names_a_stranger(model: LoadedModel, changes: pl.DataFrame, rows: pl.DataFrame) -> NDArray[np.bool_]:
    """[rows]: whether each has a label that neither the graph nor an added fact has."""
    true, keys = changes.filter("true"), model.relations.keys
    added = keys(pl.concat([true[name] for name in COLUMNS])).implode()
    ids = ids_of_triples(model.entities, model.relations, rows)
    return np.logical_or.reduce([(ids[name].is_null() & ~keys(rows[name]).is_in(added)).to_numpy() for name in COLUMNS])


def _refuse_contradictions(model: LoadedModel, rows: pl.DataFrame) -> None:
    keys, is_removed = table.triple_keys(model, rows), rows["true"].is_null()
    if len(both := rows.filter(is_removed & keys.is_in(keys.filter(~is_removed).implode()))):
        raise UserError(f"{both.select(COLUMNS).row(0)} is both to be added and to be removed. Keep one of them.")


def _refuse_foreign(model: LoadedModel, earlier: pl.DataFrame, rows: pl.DataFrame) -> None:
    """Triples of which the model knows neither a relation nor an entity are those of another graph, or were misread."""
    given = rows.filter(pl.col("true").is_not_null())
    has_relation = model.relations.ids_of(given["relation"]).is_not_null()
    if has_relation.any() or not len(given):
        return
    heads, tails = (model.entities.ids_of(given[end]).is_not_null() for end in ("head", "tail"))
    names_entities = model.entities.ids_of(given["relation"]).is_not_null().any()
    is_continued = given["relation"].is_in(earlier["relation"].implode()).any()
    if names_entities or not ((heads | tails).any() or is_continued):
        label = given["relation"][0]
        raise UserError(
            f"None of the triples to add has a relation of the model's, such as {label!r}. The nearest are "
            f"{model.relations.spelt_near(label)}. Check the labels, and input.columns."
        )


def _say_what_is_due(model: LoadedModel, changes: pl.DataFrame) -> None:
    advice = "Train on the updated graph with `kg-dist run RUN train.init_from=RUN --out NEW`."
    true = changes.filter("true")
    if len(waiting := true.filter(model.relations.ids_of(true["relation"]).is_null())):
        label = waiting["relation"][0]
        log.warning(
            "%s of the stored facts wait for training, since the model lacks their relation, such as %r. "
            "The nearest are %s. %s",
            *(f"{len(waiting):,}", label, model.relations.spelt_near(label), advice),
        )
    elif (fraction := len(changes) / model.fact_count) >= RETRAINING_FRACTION:
        log.warning("The changes since training amount to %.0f%% of the graph. %s", 100 * fraction, advice)

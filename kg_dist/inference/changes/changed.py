"""A model with a table of changes. It is always made from the unchanged model, so any number of them costs the same."""

import logging
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kg_dist.core.errors import UserError
from kg_dist.distributed.vectors import PatchedVectors, Vectors
from kg_dist.graph.events import Events
from kg_dist.graph.extended import ExtendedGraph, Types
from kg_dist.graph.facts import Splits
from kg_dist.graph.index import GraphIndex
from kg_dist.graph.queries import Ids
from kg_dist.graph.search import are_among
from kg_dist.inference.answers.predictions import known_rows
from kg_dist.inference.changes import table
from kg_dist.inference.changes.encoding import Encoded, encode_changes
from kg_dist.inference.changes.reviews import with_reviews
from kg_dist.inference.loaded import LoadedModel
from kg_dist.inference.neighbours import Links
from kg_dist.probability.model import Probability
from kg_dist.reranking.hidden_links import FEW_LINKS
from kg_dist.store.graph import DESCRIPTIONS, PreparedGraph
from kg_dist.text.texts import texts_of

if TYPE_CHECKING:
    from kg_dist.text.evidence import TextEvidence

log = logging.getLogger(__name__)


class ChangedModel(LoadedModel):
    """A change waits while the model lacks its relation, and a false triple until a true one brings its entities."""

    def __init__(self, base: LoadedModel, changes: pl.DataFrame, given_entities: pl.DataFrame) -> None:
        """given_entities: those that were described since training."""
        super().__init__(base.parts)
        self.given_entities = given_entities
        self.base, self.changes, self.has_vectors = base, changes, base.has_vectors
        self._described = _described(base, _new_labels(base, changes), given_entities)
        self.entities = base.entities.followed_by(self._described)
        triples, is_usable = table.resolved(self.entities, self.relations, changes)
        states = table.states_given(changes)[is_usable]
        self._added, self._false, self._removed = (triples[states == each] for each in range(3))
        if base.has_events:
            left = self.graph.with_mirrors(self.events.triples)
            self._added, self._removed = np.unique(self._added, axis=0), self._removed[~are_among(self._removed, left)]
        self.facts = base.facts.with_changes(self._added, self._false, self._removed, self.entities.count)
        self._dropped = np.concatenate([self._false, self._removed])

    @cached_property
    def types(self) -> Types:
        return with_types_of(self._described, self.base.types, self.config.input.type_separator)

    @cached_property
    def fact_count(self) -> int:
        gained, lost = ~self.base.known.contains(self._added), self.base.known.contains(self._dropped)
        return self.base.fact_count + int(gained.sum() - lost.sum())

    @cached_property
    def graph_in_use(self) -> PreparedGraph:
        return ExtendedGraph(self.base.graph_in_use, self._added, self._false, self._removed, self.types)

    @cached_property
    def events(self) -> Events:
        added, changed = (table.events_in(self, rows) for rows in (self.changes.filter("true"), self.changes))
        return Events.joined([self.base.events.take(~self.base.events.are_among(changed, self.graph)), added])

    @cached_property
    def embedded(self) -> NDArray[np.bool_] | None:
        return self._encoded.has_vector if self.has_vectors else None

    @cached_property
    def texts(self) -> pl.DataFrame:
        return pl.concat([self.base.texts, texts_of(self._described)])

    @cached_property
    def text(self) -> "TextEvidence | None":
        text = self.base.text
        return text and text.followed_by(texts_of(self._described), self._described["label"], self.config.text)

    @cached_property
    def unlinked(self) -> NDArray[np.bool_] | None:
        if not self.answers_from_text or self.text is None:
            return None
        is_new = np.arange(self.entities.count) >= self.base.entities.count
        is_new[: self.base.entities.count] = False if self.base.embedded is None else ~self.base.embedded
        links = np.bincount(self._added[:, ::2].ravel(), minlength=len(is_new))
        return is_new & self.text.has_text & (links <= FEW_LINKS)

    @cached_property
    def vectors(self) -> Vectors:
        return PatchedVectors.of(self.base.vectors, self._encoded.ids, self._encoded.vectors)

    @cached_property
    def rows(self) -> Vectors:
        return PatchedVectors.of(self.base.rows, self._encoded.ids, self._encoded.rows)

    @property
    def changed_vectors(self) -> Ids:
        return self._encoded.ids

    @cached_property
    def probability(self) -> Probability | None:
        return with_reviews(self.base, self.changes)

    def sampled_neighbours(self, entity: int) -> Links:
        if entity in self._encoded.lists:
            return self._encoded.lists[entity]
        is_new = entity >= self.base.entities.count
        return Links(*np.empty((3, 0), np.int64)) if is_new else self.base.sampled_neighbours(entity)

    def paths_through(self, splits: Splits) -> GraphIndex:
        return self.base.paths_through(splits).with_changes(self._added, self._dropped, self.entities.count)

    @cached_property
    def _encoded(self) -> Encoded:
        return encode_changes(
            self.base, self.facts.on_paths, self._added, self._dropped, self.text if self.answers_from_text else None
        )


def with_changes(base: LoadedModel, changes: pl.DataFrame, entities: pl.DataFrame | None = None) -> LoadedModel:
    entities = entities_of(base) if entities is None else entities
    return base if changes.is_empty() and entities.is_empty() else ChangedModel(base, changes, entities)


def entities_of(model: LoadedModel) -> pl.DataFrame:
    return model.given_entities if isinstance(model, ChangedModel) else pl.DataFrame(DESCRIPTIONS.empty_table())


def followed_by_entities(base: LoadedModel, earlier: pl.DataFrame, later: pl.DataFrame) -> pl.DataFrame:
    """Each new entity's last row. The others keep what they had in training."""
    if not base.answers_from_text:
        raise UserError(
            "This model has learnt nothing from texts. Repeat its run with input.entities and text.enabled=true."
        )
    is_new = base.entities.ids_of(later["label"]).is_null()
    if not is_new.all():
        log.warning(
            "%s of the entities are known already, and keep their texts until you train on.", f"{(~is_new).sum():,}"
        )
    rows = pl.concat([earlier, later.filter(is_new).select(earlier.columns).cast(earlier.schema)])
    return rows.filter(base.entities.keys(rows["label"]).is_last_distinct()).sort("label")


def base_of(model: LoadedModel) -> LoadedModel:
    return model.base if isinstance(model, ChangedModel) else model


def changes_of(model: LoadedModel) -> pl.DataFrame:
    return model.changes if isinstance(model, ChangedModel) else table.as_changes()


def with_links(model: LoadedModel, given: pl.DataFrame) -> LoadedModel:
    """given: triples by label, and `true`. Refuses a new entity that would get no vector."""
    given = table.each_once(model, given)
    if len(true := given.filter("true")):
        given = pl.concat([of_known_relations(model, true, "links"), given.filter(pl.col("true").ne_missing(True))])
    grown = with_changes(base_of(model), table.followed_by(model, changes_of(model), given), entities_of(model))
    labels, trained = _new_labels(model, given), grown.trained
    if (
        model.has_vectors
        and not model.can_forecast
        and trained is not None
        and len(lonely := labels.filter(~trained[grown.entities.ids_of(labels)]))
    ):
        model.require_neighbours("give a new entity a vector")
        raise UserError(
            f"The new entity {lonely[0]!r} has no link to one that the model was trained on. Add one, or leave it out."
        )
    return grown


def of_known_relations(model: LoadedModel, facts: pl.DataFrame, what: str) -> pl.DataFrame:
    """The others are left out, with a warning."""
    ids = facts.with_columns(head=pl.lit(0), relation=model.relations.ids_of(facts["relation"]), tail=pl.lit(0))
    return facts.filter(known_rows(model, facts, ids, what))


def with_types_of(described: pl.DataFrame, types: Types, separator: str) -> Types:
    """described: `label` and `type`. Appends those types. For a null, that is the label's prefix."""
    halves = [label.partition(separator) if separator else (label, "", "") for label in described["label"]]
    own = [
        given or (prefix if rest else None) for given, (prefix, _, rest) in zip(described["type"], halves, strict=True)
    ]
    names = [*types[0], *sorted({name for name in own if name} - set(types[0]))]
    codes: dict[str | None, int] = {name: 1 + at for at, name in enumerate(names)}
    return names, np.append(types[1], np.array([codes.get(name, 0) for name in own], np.int32))


def _new_labels(model: LoadedModel, changes: pl.DataFrame) -> pl.Series:
    true = changes.filter(changes["true"] & model.relations.ids_of(changes["relation"]).is_not_null())
    ends = model.entities.distinct(pl.concat([true["head"], true["tail"]]))
    return ends.filter(model.entities.ids_of(ends).is_null())


def _described(model: LoadedModel, linked: pl.Series, given: pl.DataFrame) -> pl.DataFrame:
    """The new entities. One that only links name has what `input.entities` said of it."""
    labels = model.entities.distinct(pl.concat([linked, given["label"]]))
    asked = pl.DataFrame({"label": labels, "key": model.entities.keys(labels)})
    listed = pl.concat([given, pl.DataFrame(model.graph.unlinked_entities)]) if len(linked) else given
    listed = listed.with_columns(key=model.entities.keys(listed["label"])).unique("key", keep="first").drop("label")
    return asked.join(listed, "key", "left", maintain_order="left").drop("key")

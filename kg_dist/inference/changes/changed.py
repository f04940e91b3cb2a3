"""A model with a table of changes. It is always made from the unchanged model, so any number of them costs the same."""

from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kg_dist.core.errors import UserError
from kg_dist.distributed.vectors import Vectors
from kg_dist.graph.extended import ExtendedGraph, Types
from kg_dist.graph.facts import Splits
from kg_dist.graph.index import GraphIndex
from kg_dist.graph.queries import Ids
from kg_dist.inference.answers.predictions import known_rows
from kg_dist.inference.changes import table
from kg_dist.inference.changes.encoding import Encoded, PatchedVectors, encode_changes
from kg_dist.inference.changes.reviews import with_reviews
from kg_dist.inference.loaded import LoadedModel
from kg_dist.inference.neighbours import Links
from kg_dist.probability.model import Probability
from kg_dist.store.graph import PreparedGraph


class ChangedModel(LoadedModel):
    """A change waits while the model lacks its relation, and a false triple until a true one brings its entities."""

    def __init__(self, base: LoadedModel, changes: pl.DataFrame) -> None:
        super().__init__(base.parts)
        self.base, self.changes, self.has_vectors = base, changes, base.has_vectors
        self._described = _described(base, _new_labels(base, changes))
        self.entities = base.entities.followed_by(self._described)
        triples, is_usable = table.resolved(self.entities, self.relations, changes)
        states = table.states_given(changes)[is_usable]
        self._added, self._false, self._removed = (triples[states == each] for each in range(3))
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
    def trained(self) -> NDArray[np.bool_] | None:
        return self._encoded.has_vector if self.has_vectors else None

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
        return self._encoded.lists.get(entity) or self.base.sampled_neighbours(entity)

    def paths_through(self, splits: Splits) -> GraphIndex:
        return self.base.paths_through(splits).with_changes(self._added, self._dropped, self.entities.count)

    @cached_property
    def _encoded(self) -> Encoded:
        return encode_changes(self.base, self.facts.on_paths, self._added, self._dropped)


def with_changes(base: LoadedModel, changes: pl.DataFrame) -> LoadedModel:
    return base if changes.is_empty() else ChangedModel(base, changes)


def base_of(model: LoadedModel) -> LoadedModel:
    return model.base if isinstance(model, ChangedModel) else model


def changes_of(model: LoadedModel) -> pl.DataFrame:
    return model.changes if isinstance(model, ChangedModel) else table.as_changes()


def with_links(model: LoadedModel, given: pl.DataFrame) -> LoadedModel:
    """given: triples by label, and `true`. Refuses a new entity that would get no vector."""
    given = table.each_once(model, given)
    if len(true := given.filter("true")):
        given = pl.concat([of_known_relations(model, true, "links"), given.filter(~pl.col("true"))])
    grown = with_changes(base_of(model), table.followed_by(model, changes_of(model), given))
    if model.has_vectors and len(labels := _new_labels(model, given)):
        model.require_neighbours("give a new entity a vector")
        if grown.trained is not None and len(lonely := labels.filter(~grown.trained[grown.entities.ids_of(labels)])):
            raise UserError(
                f"The new entity {lonely[0]!r} has no link to one that the model was trained on. "
                "Add one, or leave it out."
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


def _described(model: LoadedModel, labels: pl.Series) -> pl.DataFrame:
    """`label`, and the `name` and `type` that `input.entities` gave it."""
    asked = pl.DataFrame({"label": labels, "key": model.entities.keys(labels)})
    if not len(labels) or not model.graph.manifest["entities"]["unlinked"]:
        return asked.select("label", name=pl.lit(None, pl.String), type=pl.lit(None, pl.String))
    listed = pl.DataFrame(model.graph.unlinked_entities)
    listed = listed.select("name", "type", key=model.entities.keys(listed["label"]))
    return asked.join(listed, "key", "left", maintain_order="left").drop("key")

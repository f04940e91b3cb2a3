"""Gives entities that a model has never seen a vector from their links, without training."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.core.errors import UserError
from kg_dist.core.hashing import Purpose, hash_ids
from kg_dist.distributed.vectors import Vectors
from kg_dist.graph.extended import ExtendedGraph, Types
from kg_dist.graph.queries import Ids
from kg_dist.inference.answers.predictions import known_rows
from kg_dist.inference.labels import Labels, ids_of_triples
from kg_dist.inference.loaded import Links, LoadedModel, with_new_facts
from kg_dist.models.encoder import row_from_neighbours
from kg_dist.store.graph import COLUMNS, Triples

_AT_ONCE = 2048
_DESCRIPTIONS = dict.fromkeys(("label", "name", "type"), pl.String)


def with_unseen_entities(model: LoadedModel, given: pl.DataFrame) -> LoadedModel:
    """given: triples by label, and `true`. All become known, and paths go through the true ones.

    An entity that is new, or was never trained, gets a vector from its links to trained ones.
    """
    old_count, (links, false) = model.entities.count, true_and_false(model, given)
    links = of_known_relations(model, links, "links") if len(links) else links
    ends = model.entities.distinct(pl.concat([links["head"], links["tail"]]))
    labels = ends.filter(model.entities.ids_of(ends).is_null())
    entities = model.entities.followed_by(described := _described(model, labels))
    triples = ids_of_triples(entities, model.relations, links).to_numpy().astype(np.int64)
    types = with_types_of(described, model.types, model.config.input.type_separator)
    false_ids, waiting = usable_and_waiting(false, entities, model.relations)
    grown = model.changed(ExtendedGraph(model.facts, triples, false_ids, types, keeps_triples=True), entities)
    grown.waiting_false, grown.added = waiting, np.concatenate([model.added, triples])
    if model.has_rules:
        grown.rule_features = model.rule_features.on(with_new_facts(model.rule_features.graph, triples, entities.count))
    if not model.has_vectors:
        return grown
    has_vector = np.append(
        np.ones(old_count, bool) if model.trained is None else model.trained, np.zeros(len(labels), bool)
    )
    if len(labels):
        model.require_neighbours("give a new entity a vector")
    lists = _links_to_trained(triples, has_vector, model.config.router.neighbours)
    if lonely := [label for index, label in enumerate(labels) if old_count + index not in lists]:
        raise UserError(
            f"The new entity {lonely[0]!r} has no link to one that the model was trained on. Add one, or leave it out."
        )
    if not lists or not model.link_model.encoder.uses_neighbours:
        return grown
    ids = np.array(sorted(lists))
    encoded = [_encode(model, ids[first : first + _AT_ONCE].tolist(), lists) for first in range(0, len(ids), _AT_ONCE)]
    rows, vectors = map(torch.cat, zip(*encoded, strict=True))
    grown.rows, grown.vectors = _Patched(model.rows, ids, rows), _Patched(model.vectors, ids, vectors)
    has_vector[ids] = True
    grown.added_links, grown.trained = model.added_links | lists, None if has_vector.all() else has_vector
    return grown


def of_known_relations(model: LoadedModel, facts: pl.DataFrame, what: str) -> pl.DataFrame:
    """The others are left out, with a warning."""
    ids = facts.with_columns(head=pl.lit(0), relation=model.relations.ids_of(facts["relation"]), tail=pl.lit(0))
    return facts.filter(known_rows(model, facts, ids, what))


def true_and_false(model: LoadedModel, given: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """By label, with the false triples that the model has waiting. As in `prepare`, one that is both is false."""
    true, false = (given.filter(pl.col("true") == truth).select(COLUMNS) for truth in (True, False))
    true_keys, false_keys = (
        pl.DataFrame(map(model.entities.keys, rows.get_columns())).to_struct() for rows in (true, false)
    )
    return true.filter(~true_keys.is_in(false_keys.implode())), pl.concat([model.waiting_false, false])


def usable_and_waiting(false: pl.DataFrame, entities: Labels, relations: Labels) -> tuple[Triples, pl.DataFrame]:
    """By id, those whose labels are all known, and by label the others."""
    ids = ids_of_triples(entities, relations, false)
    is_known = ids.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
    return ids.filter(is_known).to_numpy().astype(np.int64), false.filter(~is_known)


def _described(model: LoadedModel, labels: pl.Series) -> pl.DataFrame:
    """`label`, and the `name` and `type` that `input.entities` gave it."""
    listed = pl.DataFrame(model.graph.unlinked_entities()) if len(labels) else pl.DataFrame(schema=_DESCRIPTIONS)
    listed = listed.select("name", "type", key=model.entities.keys(listed["label"]))
    asked = pl.DataFrame({"label": labels, "key": model.entities.keys(labels)})
    return asked.join(listed, "key", "left", maintain_order="left").drop("key")


def with_types_of(described: pl.DataFrame, types: Types, separator: str) -> Types:
    """described: `label` and `type`. Appends those types. For a null, that is the label's prefix."""
    halves = [label.partition(separator) if separator else (label, "", "") for label in described["label"]]
    own = [
        given or (prefix if rest else None) for given, (prefix, _, rest) in zip(described["type"], halves, strict=True)
    ]
    names = [*types[0], *sorted({name for name in own if name} - set(types[0]))]
    codes: dict[str | None, int] = {name: 1 + at for at, name in enumerate(names)}
    return names, np.append(types[1], [codes.get(name, 0) for name in own]).astype(np.int32)


def _encode(model: LoadedModel, entities: list[int], lists: dict[int, Links]) -> tuple[Tensor, Tensor]:
    """The unseen entities' rows and their vectors, both [entities, width]."""
    block = model.block(entities, [lists[entity] for entity in entities])
    rows = torch.cat(
        [torch.zeros(len(entities), model.rows.width), model.rows.gather(block.ids[len(entities) :].numpy())]
    )
    rows[: len(entities)] = own = row_from_neighbours(rows, block.neighbours)
    return own, model.link_model.encode(rows, block)


def _links_to_trained(triples: Triples, has_vector: NDArray[np.bool_], most: int) -> dict[int, Links]:
    """Like the stored lists: each neighbour once, in an order that is random but fixed."""
    sides = [np.column_stack([side, np.full(len(side), at)]) for at, side in enumerate((triples[:, ::-1], triples))]
    links = np.unique(np.concatenate(sides), axis=0)
    links = links[~has_vector[links[:, 0]] & has_vector[links[:, 2]]]
    lists: dict[int, dict[int, tuple[int, int, int]]] = {}
    order = np.argsort(hash_ids(0, Purpose.NEIGHBOUR_ORDER, links[:, 2]), kind="stable")
    for entity, relation, neighbour, outgoing in links[order].tolist():
        lists.setdefault(entity, {}).setdefault(neighbour, (neighbour, relation, outgoing))
    return {entity: Links(*np.array(list(found.values())[:most]).T) for entity, found in lists.items()}


class _Patched(Vectors):
    """Other vectors for some ids, which are rising. Those beyond the old ones follow them without a gap."""

    def __init__(self, old: Vectors, ids: Ids, vectors: Tensor) -> None:
        super().__init__(old.group, max(old.count, int(ids[-1]) + 1), old.width)
        self._old, self._ids, self._vectors = old, torch.from_numpy(ids), vectors

    def take(self, ids: Tensor) -> Tensor:
        is_own, found = torch.isin(ids, self._ids), torch.empty(len(ids), self.width)
        found[is_own] = self._vectors[torch.searchsorted(self._ids, ids[is_own])]
        if not is_own.all():
            found[~is_own] = self._old.take(ids[~is_own])
        return found

    def blocks(self) -> Iterator[tuple[int, Tensor]]:
        for first, block in self._old.blocks():
            inside = (first <= self._ids) & (self._ids < first + len(block))
            yield (
                first,
                block.index_copy(0, self._ids[inside] - first, self._vectors[inside]) if inside.any() else block,
            )
        if self.count > self._old.count:
            yield self._old.count, self._vectors[self._ids >= self._old.count]

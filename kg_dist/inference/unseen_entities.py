"""Gives entities that a model has never seen a vector from their links, without training."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import torch
from torch import Tensor

from kg_dist.core.errors import UserError
from kg_dist.core.hashing import Purpose, hash_ids
from kg_dist.distributed.vectors import Vectors
from kg_dist.graph.extended import ExtendedGraph, Types
from kg_dist.inference.labels import Labels, ids_of_triples
from kg_dist.inference.loaded import Links, LoadedModel
from kg_dist.models.encoder import row_from_neighbours
from kg_dist.store.graph import COLUMNS, Triples

_AT_ONCE = 2048


def with_unseen_entities(model: LoadedModel, given: pl.DataFrame) -> LoadedModel:
    """given: triples by label, and `true`. All become known, and paths go through the true ones.

    Only those between a new entity and an old one shape a vector.
    """
    old_count, (links, false) = model.entities.count, true_and_false(model, given)
    model.relations.known_ids(links["relation"].unique(maintain_order=True))
    ends = pl.concat([links["head"], links["tail"]]).unique(maintain_order=True)
    labels = ends.filter(model.entities.ids_of(ends).is_null())
    entities = model.entities.followed_by(labels)
    triples = ids_of_triples(entities, model.relations, links).to_numpy().astype(np.int64)
    types = with_types_of(labels, model.types, model.config.input.type_separator)
    false_ids, waiting = usable_and_waiting(false, entities, model.relations)
    grown = model.changed(ExtendedGraph(model.facts, triples, false_ids, types, keeps_triples=True), entities)
    grown.waiting_false = waiting
    if model.has_rules and len(triples):
        grown.rule_features = model.rule_features.on(model.rule_features.graph.with_triples(triples, entities.count))
    if not len(labels) or not model.has_vectors:
        return grown
    model.require_neighbours("give a new entity a vector")
    lists = _links_to_old(triples, old_count, model.config.router.neighbours)
    if lonely := [label for index, label in enumerate(labels) if old_count + index not in lists]:
        raise UserError(
            f"The new entity {lonely[0]!r} has no link to one that the model knows. Add one, or leave it out."
        )

    rows, vectors = torch.empty(2, len(labels), model.config.model.width)
    for first in range(0, len(labels), _AT_ONCE):
        these = range(old_count + first, old_count + min(first + _AT_ONCE, len(labels)))
        rows[first : first + _AT_ONCE], vectors[first : first + _AT_ONCE] = _encode(model, these, lists)
    grown.rows, grown.vectors = _Longer(model.rows, rows), _Longer(model.vectors, vectors)
    grown.added_links = model.added_links | lists
    return grown


def true_and_false(model: LoadedModel, given: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """By label, with the false triples that the model has waiting. As in `prepare`, one that is both is false."""
    true, false = (given.filter(pl.col("true") == truth).select(COLUMNS) for truth in (True, False))
    return true.join(false, COLUMNS, "anti", maintain_order="left"), pl.concat([model.waiting_false, false])


def usable_and_waiting(false: pl.DataFrame, entities: Labels, relations: Labels) -> tuple[Triples, pl.DataFrame]:
    """By id, those whose labels are all known, and by label the others."""
    ids = ids_of_triples(entities, relations, false)
    is_known = ids.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
    return ids.filter(is_known).to_numpy().astype(np.int64), false.filter(~is_known)


def with_types_of(labels: pl.Series, types: Types, separator: str) -> Types:
    """Appends the types that those labels' prefixes name."""
    halves = [label.partition(separator) if separator else (label, "", "") for label in labels]
    prefixes = [prefix if prefix and rest else None for prefix, _, rest in halves]
    names = [*types[0], *sorted({name for name in prefixes if name} - set(types[0]))]
    codes: dict[str | None, int] = {name: 1 + at for at, name in enumerate(names)}
    return names, np.append(types[1], [codes.get(prefix, 0) for prefix in prefixes]).astype(np.int32)


def _encode(model: LoadedModel, entities: range, lists: dict[int, Links]) -> tuple[Tensor, Tensor]:
    """The unseen entities' rows and their vectors, both [entities, width]."""
    block = model.block(entities, [lists[entity] for entity in entities])
    rows = torch.cat(
        [torch.zeros(len(entities), model.rows.width), model.rows.gather(block.ids[len(entities) :].numpy())]
    )
    rows[: len(entities)] = own = row_from_neighbours(rows, block.neighbours)
    return own, model.link_model.encode(rows, block)


def _links_to_old(triples: Triples, old_count: int, most: int) -> dict[int, Links]:
    """Like the stored lists: each neighbour once, in an order that is random but fixed."""
    sides = [np.column_stack([side, np.full(len(side), at)]) for at, side in enumerate((triples[:, ::-1], triples))]
    links = np.unique(np.concatenate(sides), axis=0)
    links = links[(links[:, 0] >= old_count) & (links[:, 2] < old_count)]
    lists: dict[int, dict[int, tuple[int, int, int]]] = {}
    order = np.argsort(hash_ids(0, Purpose.NEIGHBOUR_ORDER, links[:, 2]), kind="stable")
    for entity, relation, neighbour, outgoing in links[order].tolist():
        lists.setdefault(entity, {}).setdefault(neighbour, (neighbour, relation, outgoing))
    return {entity: Links(*np.array(list(found.values())[:most]).T) for entity, found in lists.items()}


class _Longer(Vectors):
    def __init__(self, old: Vectors, added: Tensor) -> None:
        super().__init__(old.group, old.count + len(added), old.width)
        self._old, self._added = old, added

    def take(self, ids: Tensor) -> Tensor:
        is_old = ids < self._old.count
        return torch.cat([self._old.take(ids[is_old]), self._added[ids[~is_old] - self._old.count]])

    def blocks(self) -> Iterator[tuple[int, Tensor]]:
        yield from self._old.blocks()
        yield self._old.count, self._added

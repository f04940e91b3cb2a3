"""Gives entities that a model has never seen a vector from their links, without training."""

import copy
from collections.abc import Iterator

import numpy as np
import polars as pl
import torch
from torch import Tensor

from kg_dist.errors import UserError
from kg_dist.evaluation.vectors import Vectors
from kg_dist.hashing import Purpose, hash_ids
from kg_dist.inference.facts import Facts
from kg_dist.inference.labels import ids_of_triples
from kg_dist.inference.stored import Links, Loaded, vectors_of
from kg_dist.models.encoders import row_from_neighbours
from kg_dist.store.graph import Triples

_AT_ONCE = 2048


def with_newcomers(model: Loaded, links: pl.DataFrame) -> Loaded:
    """links: triples by label. All become known; only those between a new entity and an old one shape a vector."""
    router, old_count = model.router("give a new entity a vector"), model.entities.count
    model.relations.known_ids(links["relation"].unique(maintain_order=True))
    ends = pl.concat([links["head"], links["tail"]]).unique(maintain_order=True)
    labels = ends.filter(model.entities.ids_of(ends).is_null())
    grown = copy.copy(model)
    grown.entities = model.entities.followed_by(labels)
    triples = ids_of_triples(grown.entities, model.relations, links).to_numpy().astype(np.int64)
    lists = _links_to_old(triples, old_count, model.config.router.neighbours)
    if lonely := [label for place, label in enumerate(labels) if old_count + place not in lists]:
        raise UserError(
            f"The new entity {lonely[0]!r} has no link to one that the model knows. Add one, or leave it out."
        )

    rows, vectors = torch.empty(2, len(labels), model.scorer.width)
    for first in range(0, len(labels), _AT_ONCE):
        heard = [lists[old_count + place].neighbours for place in range(first, min(first + _AT_ONCE, len(labels)))]
        places = torch.arange(sum(map(len, heard))).split(list(map(len, heard)))
        padded = torch.nn.utils.rnn.pad_sequence(list(places), batch_first=True, padding_value=-1)
        around = vectors_of(model.rows, np.concatenate(heard))
        rows[first : first + _AT_ONCE] = own = row_from_neighbours(around, padded)
        vectors[first : first + _AT_ONCE] = router(
            torch.cat([around, own]), len(around) + torch.arange(len(own)), padded
        )
    grown.rows, grown.vectors = _Longer(model.rows, rows), _Longer(model.vectors, vectors)
    (names, codes), separator = model.types, model.config.input.type_separator
    prefixes = [label.partition(separator)[0] if separator and separator in label else None for label in labels]
    grown.types = (
        names,
        np.append(codes, [1 + names.index(name) if name in names else 0 for name in prefixes]).astype(np.int32),
    )
    grown.added_links = model.added_links | lists
    grown.added_triples = np.concatenate([model.added_triples, model.graph.with_mirrors(triples)])
    grown.facts = Facts(model.graph, added=grown.added_triples)
    return grown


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

"""Vectors that follow a graph's changes without training: new entities get one, and others lose a neighbour."""

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kg_dist.core.hashing import Purpose, hash_ids
from kg_dist.distributed.vectors import PatchedVectors
from kg_dist.graph.index import GraphIndex
from kg_dist.graph.queries import Ids
from kg_dist.inference.loaded import LoadedModel
from kg_dist.inference.neighbours import Links, stored_links
from kg_dist.models.encoder import row_from_neighbours
from kg_dist.store.graph import Triples

if TYPE_CHECKING:
    from kg_dist.text.evidence import TextEvidence

_AT_ONCE, _MOST_STEPS = 2048, 4
"""Of links from a trained entity. One that is further away gets no vector."""


class Encoded(NamedTuple):
    ids: Ids
    """Rising: all new entities, and those whose vector has changed."""
    rows: Tensor
    vectors: Tensor
    """Each [ids, width]. Zeros for a new entity that gets no vector."""
    lists: dict[int, Links]
    has_vector: NDArray[np.bool_] | None
    """[entities], or None if all have."""


def encode_changes(
    base: LoadedModel, paths: GraphIndex, added: Triples, dropped: Triples, text: "TextEvidence | None"
) -> Encoded:
    """paths: the facts after the changes. text: gives a vector to a new entity that its links give none."""
    old_count, width = base.entities.count, base.config.model.width
    has_vector = np.zeros(paths.entity_count, bool)
    has_vector[:old_count] = True if base.embedded is None else base.embedded
    steps: list[dict[int, Links]] = []
    if base.link_model.encoder.uses_neighbours:
        shortened = _shortened_lists(base, paths, dropped[base.given.contains(dropped)])
        steps.append({entity: links for entity, links in shortened.items() if has_vector[entity]})
        while len(steps) <= _MOST_STEPS and (lists := _links_to(has_vector, added, base.config.router.neighbours)):
            steps.append(lists)
            has_vector[list(lists)] = True
    lists = {entity: links for step in steps for entity, links in step.items()}
    ids = np.union1d(np.array(list(lists), np.int64), np.arange(old_count, paths.entity_count))
    rows, vectors = torch.zeros(2, len(ids), width)
    if steps and steps[0]:
        rows[ids.searchsorted(list(steps[0]))] = base.rows.gather(list(steps[0]))
    for number, step in enumerate(steps):
        entities = list(step)
        for these in (entities[at : at + _AT_ONCE] for at in range(0, len(entities), _AT_ONCE)):
            block, places = base.block(these, [step[entity] for entity in these]), ids.searchsorted(these)
            given = PatchedVectors(base.rows, ids, rows).gather(block.ids.numpy())
            if number:  # Only those of the first step were trained.
                given[: len(these)] = rows[places] = row_from_neighbours(given, block.neighbours)
            vectors[places] = base.link_model.encode(given, block)
    if text and len(lonely := old_count + np.flatnonzero((text.has_text & ~has_vector)[old_count:])):
        among = has_vector[:old_count] if base.embedded is None else base.embedded
        rows[ids.searchsorted(lonely)], vectors[ids.searchsorted(lonely)] = text.imputed(
            lonely, among, base.rows, base.vectors
        )
        has_vector[lonely] = True
    return Encoded(ids, rows, vectors, lists, None if has_vector.all() else has_vector)


def _shortened_lists(base: LoadedModel, paths: GraphIndex, dropped: Triples) -> dict[int, Links]:
    """Of the entities whose sampled neighbours rest on a dropped triple. The next in the list moves up."""
    lost: dict[int, set[int]] = defaultdict(set)
    for head, _, tail in dropped.tolist():
        lost[head].add(tail)
        lost[tail].add(head)
    count, sampled, found = base.graph.relation_count, slice(base.config.router.neighbours), {}
    for entity, stored in stored_links(base.graph, np.array(list(lost), np.int64)).items():
        links, is_kept = Links(*map(np.copy, stored)), np.ones(len(stored.neighbours), bool)
        for at in np.flatnonzero(np.isin(links.neighbours, list(lost[entity]))):
            left = paths.links(entity, links.neighbours[at])
            is_kept[at] = len(left) > 0
            if len(left) and paths.as_walked(links.relations[at] + count * (1 - links.outgoing[at])) not in left:
                links.relations[at], links.outgoing[at] = left[0] % count, left[0] < count
        links = links.take(np.flatnonzero(is_kept)).take(sampled)
        if not np.array_equal(links, stored.take(sampled)):
            found[entity] = links
    return found


def _links_to(has_vector: NDArray[np.bool_], triples: Triples, most: int) -> dict[int, Links]:
    """Of entities without a vector. Like the stored lists: each neighbour once, in a fixed random order."""
    sides = [np.column_stack([side, np.full(len(side), at)]) for at, side in enumerate((triples[:, ::-1], triples))]
    links = np.concatenate(sides)
    links = np.unique(links[~has_vector[links[:, 0]] & has_vector[links[:, 2]]], axis=0)
    lists: dict[int, dict[int, tuple[int, int, int]]] = {}
    order = np.argsort(hash_ids(0, Purpose.NEIGHBOUR_ORDER, links[:, 2]), kind="stable")
    for entity, relation, neighbour, outgoing in links[order].tolist():
        lists.setdefault(entity, {}).setdefault(neighbour, (neighbour, relation, outgoing))
    return {entity: Links(*np.array(list(found.values())[:most]).T) for entity, found in lists.items()}

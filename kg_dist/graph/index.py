"""The graph index: some triples by entity, in mapped files, with one overlay of those added and removed since.

Paths, filters and browsing all read it. Only walking it needs Numba.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kg_dist.core.errors import writing_to
from kg_dist.graph.edges import Edges, edges_of, sorted_rows
from kg_dist.graph.keys import edge_key, end_of, first_key, high_of, low_of, pair_key, relation_of
from kg_dist.graph.known import KnownAnswers
from kg_dist.graph.queries import Ids, Queries
from kg_dist.graph.search import all_within, sorted_distinct
from kg_dist.store.arrays import mapped_array, reserved_array
from kg_dist.store.checksums import CheckedFiles
from kg_dist.store.graph import PreparedGraph, Triples

OFFSETS, KEYS, RELATIVE_WEIGHTS = "offsets.npy", "edges.npy", "relative_weights.npy"


@dataclass(frozen=True)
class GraphIndex:
    """A triple is an edge from its head under the relation id r, and one from its tail under `inverses[r]`."""

    edges: Edges
    entity_count: int
    inverses: Ids
    """[2 * relations]: R + r for r, and the reverse. Both ids of a symmetric relation give r."""
    relative_weights: NDArray[np.float32] | None = None
    """[stored edges], if triples have weights: each one's weight over the mean weight, and at most 1."""

    @classmethod
    def of_triples(cls, triples: Triples, entity_count: int, inverses: Ids) -> Self:
        rows = sorted_rows(lambda: [edges_of(triples, inverses)], entity_count, len(inverses))
        return cls(Edges(*rows), entity_count, inverses)

    @classmethod
    def empty(cls, entity_count: int, inverses: Ids) -> Self:
        return cls(Edges(np.zeros(1, np.int64), np.empty(0, np.int64)), entity_count, inverses)

    @classmethod
    def mapped(cls, files: CheckedFiles, graph: PreparedGraph, true: bool = True) -> Self:
        """files: what `write_index` wrote. The mapping outlives them."""
        edges = Edges(mapped_array(files, OFFSETS), mapped_array(files, KEYS))
        relative_weights = mapped_array(files, RELATIVE_WEIGHTS) if graph.mean_weight and true else None
        return cls(edges, graph.entity_count, inverse_ids(graph), relative_weights)

    @classmethod
    def built(cls, graph: PreparedGraph, splits: Sequence[str], true: bool = True) -> Self:
        """In temporary files, whose space is freed with the mapping."""
        with tempfile.TemporaryDirectory(prefix="kg-dist-index-", ignore_cleanup_errors=True) as folder:
            with writing_to(folder):
                write_index(graph, Path(folder), splits, true)
            return cls.mapped(CheckedFiles(Path(folder), None), graph, true)

    @property
    def is_empty(self) -> bool:
        return not self.edges.offsets[-1] and not len(self.edges.changed_keys)

    def with_changes(self, added: Triples, removed: Triples, entity_count: int) -> Self:
        """The stored triples with this overlay, in place of any earlier one. Only the rows that differ are copied."""
        stored = Edges(*self.edges[:2])
        gained, lost = (edges_of(triples, self.inverses) for triples in (added, removed))
        (dropped, is_lost), is_new = stored.find(*lost), ~stored.find(*gained)[1]
        owners = gained[0][is_new]
        changed = sorted_distinct(np.concatenate([owners, lost[0][is_lost]]))
        if not len(changed):
            return replace(self, edges=stored, entity_count=entity_count)
        rows, edges = all_within(*stored.rows(changed))
        is_kept = ~np.isin(edges, dropped[is_lost], kind="sort")
        parts = [(rows[is_kept], stored.keys[edges[is_kept]]), (changed.searchsorted(owners), gained[1][is_new])]
        slots = np.zeros(entity_count, np.int32)
        slots[changed] = 1 + np.arange(len(changed))
        offsets, keys = sorted_rows(lambda: parts, len(changed), len(self.inverses))
        return replace(self, edges=Edges(stored.offsets, stored.keys, slots, offsets, keys), entity_count=entity_count)

    def as_walked(self, relation_ids: Ids) -> Ids:
        """The ids that edges have: the head queries of a symmetric relation are its tail queries."""
        return self.inverses[self.inverses[relation_ids]]

    def row(self, entity: int) -> Ids:
        """The keys of its edges."""
        (start,), (stop,) = self.edges.rows(np.array([entity]))
        return self.edges.keys_between(start, stop)

    def degrees(self, entities: Ids) -> Ids:
        starts, stops = self.edges.rows(entities)
        return stops - starts

    def edge_ranges(self, entities: Ids, relation_ids: Ids) -> Ids:
        """[2, entities]: where each one's edges under its relation id start and stop. The ids are as walked."""
        rows = self.edges.rows(np.tile(entities, 2))
        return self.edges.first_from(*rows, first_key(np.concatenate([relation_ids, relation_ids + 1]))).reshape(2, -1)

    def row_relative_weights(self, entity: int) -> NDArray[np.float32]:
        """Of its stored edges, in the order of `row`."""
        start, stop = self.edges.offsets[entity : entity + 2]
        return np.ones(stop - start, np.float32) if self.relative_weights is None else self.relative_weights[start:stop]

    def answers(self, queries: Queries) -> KnownAnswers:
        keys, lists = np.unique(queries.keys(), return_inverse=True)
        owners, edges = all_within(*self.edge_ranges(low_of(keys), self.as_walked(high_of(keys))))
        return KnownAnswers(pair_key(owners, end_of(self.edges.keys_at(edges))), lists)

    def relations(self, heads: Ids, tails: Ids) -> KnownAnswers:
        """The relations that lead from each head to its tail."""
        pairs, lists = np.unique(pair_key(heads, tails), return_inverse=True)
        entries = [np.empty(0, np.int64)]
        for number, pair in enumerate(pairs.tolist()):
            relation_ids = self.links(high_of(pair), low_of(pair))
            entries.append(pair_key(number, relation_ids[relation_ids < len(self.inverses) // 2]))
        return KnownAnswers(np.concatenate(entries), lists)

    def links(self, entity: int, other: int) -> Ids:
        """Rising: the relation ids of its edges to the other. It looks through the shorter row."""
        own, theirs = self.row(entity), self.row(other)
        if len(own) <= len(theirs):
            return relation_of(own[end_of(own) == other])
        return np.sort(self.inverses[relation_of(theirs[end_of(theirs) == entity])])

    def contains(self, triples: Triples) -> NDArray[np.bool_]:
        return self.edges.find(triples[:, 0], edge_key(triples[:, 1], triples[:, 2], False))[1]


class IndexUnion:
    """Asked as one index is."""

    def __init__(self, *indexes: GraphIndex) -> None:
        self._indexes = [index for index in indexes if not index.is_empty] or indexes[:1]
        self.is_empty = self._indexes[0].is_empty

    def answers(self, queries: Queries) -> KnownAnswers:
        return self._joined([index.answers(queries) for index in self._indexes])

    def relations(self, heads: Ids, tails: Ids) -> KnownAnswers:
        return self._joined([index.relations(heads, tails) for index in self._indexes])

    def contains(self, triples: Triples) -> NDArray[np.bool_]:
        return np.logical_or.reduce([index.contains(triples) for index in self._indexes])

    @staticmethod
    def _joined(found: list[KnownAnswers]) -> KnownAnswers:
        """Each index numbers its lists alike."""
        if len(found) == 1:
            return found[0]
        return found[0]._replace(entries=sorted_distinct(np.concatenate([each.entries for each in found])))


def inverse_ids(graph: PreparedGraph) -> Ids:
    ids, symmetric = np.arange(graph.relation_count), graph.is_symmetric()
    return np.concatenate([np.where(symmetric, ids, ids + graph.relation_count), ids])


def write_index(graph: PreparedGraph, folder: Path, splits: Sequence[str] = ("train",), true: bool = True) -> None:
    """Holds one partition and two numbers for each entity in memory. The edges are sorted in the mapped file."""
    inverses = inverse_ids(graph)
    offsets, keys = sorted_rows(
        lambda: (edges_of(part, inverses) for part in graph.triple_parts(*splits, true=true)),
        graph.entity_count,
        len(inverses),
        lambda size: reserved_array(folder / KEYS, size, np.int64),
    )
    np.save(folder / OFFSETS, offsets)
    if graph.mean_weight and true:
        relative_weights = reserved_array(folder / RELATIVE_WEIGHTS, len(keys), np.float32)
        for split, part in product(filter(graph.triple_count, splits), range(graph.partitions)):
            triples, weights = graph.weighted_part(split, part)
            assert weights is not None
            given = weights / np.float32(graph.mean_weight)
            if split != "train":  # A held-out triple needs no weight, and counts in full without one.
                given = np.where(given > 0, given, np.float32(1))
            edges, _ = Edges(offsets, keys).find(*edges_of(triples, inverses))
            np.add.at(relative_weights, edges, np.tile(given, 2))
        relative_weights.clip(max=1, out=relative_weights)

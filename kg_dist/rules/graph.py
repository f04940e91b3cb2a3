"""The true triples of some splits as edges to walk, in files that are mapped rather than read."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import NDArray

from kg_dist.core.errors import writing_to
from kg_dist.graph.keys import edge_key, end_of, high_of, low_of, pair_key, unmirrored
from kg_dist.graph.known import KnownAnswers
from kg_dist.graph.queries import Ids, Queries
from kg_dist.ops.caching import compiled
from kg_dist.rules.kernels import Edges, Features, edge_range_of, kernel, key_at, lower_bound, row_of
from kg_dist.store.checksums import CheckedFiles
from kg_dist.store.graph import PreparedGraph, Triples

FILES = ("offsets.npy", "edges.npy")
RELATIVE_WEIGHTS = "shares.npy"
_NONE = np.empty(0, np.int64)


@dataclass(frozen=True)
class PathGraph:
    """A triple is an edge from its head under the relation id r, and one from its tail under `inverses[r]`."""

    edges: Edges
    entity_count: int
    inverses: Ids
    """[2 * relations]: R + r for r, and the reverse. Both ids of a symmetric relation give r."""
    relative_weights: NDArray[np.float32] | None = None
    """[stored edges], if triples have weights: each one's weight over the mean weight, and at most 1."""

    @classmethod
    def of_triples(cls, triples: Triples, entity_count: int, inverses: Ids) -> Self:
        offsets, keys = _sorted_rows(lambda: [triples], entity_count, inverses, lambda size: np.empty(size, np.int64))
        return cls(Edges(offsets, keys, _NONE, _NONE, _NONE), entity_count, inverses)

    @classmethod
    def mapped(cls, files: CheckedFiles, graph: PreparedGraph) -> Self:
        """files: what `write_path_graph` wrote. The mapping outlives them."""
        offsets, keys = (_mapped(files, name) for name in FILES)
        relative_weights = _mapped(files, RELATIVE_WEIGHTS) if graph.mean_weight else None
        return cls(Edges(offsets, keys, _NONE, _NONE, _NONE), graph.entity_count, inverse_ids(graph), relative_weights)

    @classmethod
    def built(cls, graph: PreparedGraph, splits: Sequence[str]) -> Self:
        """In temporary files, whose space is freed with the mapping."""
        with tempfile.TemporaryDirectory(prefix="kg-dist-paths-", ignore_cleanup_errors=True) as folder:
            with writing_to(folder):
                write_path_graph(graph, Path(folder), splits)
            return cls.mapped(CheckedFiles(Path(folder), None), graph)

    def with_triples(self, triples: Triples, entity_count: int) -> Self:
        """Only the rows of their ends are copied. Every entity beyond the present ones must be such an end."""
        owners, keys = _edges(triples, self.inverses)
        changed = np.union1d(self.edges.changed, owners)
        rows = [self.row(entity) for entity in changed[changed < self.entity_count]]
        owners = np.concatenate([np.repeat(np.arange(len(rows)), list(map(len, rows))), changed.searchsorted(owners)])
        offsets = np.concatenate([[0], np.bincount(owners, minlength=len(changed)).cumsum()])
        keys = np.concatenate([*rows, keys])[np.argsort(owners)]
        _sort_and_merge(offsets, keys)
        edges = self.edges._replace(changed=changed, changed_offsets=offsets, changed_keys=keys)
        return replace(self, edges=edges, entity_count=entity_count)

    def as_walked(self, relation_ids: Ids) -> Ids:
        """The ids that edges have: the head queries of a symmetric relation are its tail queries."""
        return self.inverses[self.inverses[relation_ids]]

    def row(self, entity: int) -> Ids:
        """The keys of its edges."""
        (start, stop), stored = _row(self.edges, entity), len(self.edges.keys)
        return (
            self.edges.keys[start:stop] if stop <= stored else self.edges.changed_keys[start - stored : stop - stored]
        )

    def row_relative_weights(self, entity: int) -> Features:
        """Of its stored edges, in the order of `row`."""
        start, stop = self.edges.offsets[entity : entity + 2]
        return np.ones(stop - start, np.float32) if self.relative_weights is None else self.relative_weights[start:stop]

    def known_answers(self, queries: Queries) -> KnownAnswers:
        keys, lists = np.unique(queries.keys(), return_inverse=True)
        starts, stops = self._edge_ranges(low_of(keys), high_of(keys))
        _list_ends(self.edges, starts, stops, entries := np.empty((stops - starts).sum(), np.int64))
        return KnownAnswers(entries, lists)

    def first_answers(self, anchors: Ids, relation_ids: Ids, most: int) -> Ids:
        """[queries, most]: known answers, then -1. Ids are in random order, so the first are a sample."""
        _first_ends(self.edges, *self._edge_ranges(anchors, relation_ids), ends := np.full((len(anchors), most), -1))
        return ends

    def _edge_ranges(self, anchors: Ids, relation_ids: Ids) -> tuple[Ids, Ids]:
        starts, stops = np.empty((2, len(anchors)), np.int64)
        _find_edge_ranges(self.edges, np.ascontiguousarray(anchors), self.as_walked(relation_ids), starts, stops)
        return starts, stops


def inverse_ids(graph: PreparedGraph) -> Ids:
    ids, symmetric = np.arange(graph.relation_count), graph.is_symmetric()
    return np.concatenate([np.where(symmetric, ids, ids + graph.relation_count), ids])


def write_path_graph(graph: PreparedGraph, folder: Path, splits: Sequence[str] = ("train",)) -> None:
    """Holds one partition and one number for each entity in memory. The edges are sorted in the mapped file."""
    inverses = inverse_ids(graph)
    offsets, keys = _sorted_rows(
        lambda: graph.triple_parts(*splits),
        graph.entity_count,
        inverses,
        lambda size: _reserved(folder / FILES[1], size, np.int64),
    )
    np.save(folder / FILES[0], offsets)
    if graph.mean_weight:
        relative_weights = _reserved(folder / RELATIVE_WEIGHTS, len(keys), np.float32)
        for split, part in product(filter(graph.triple_count, splits), range(graph.partitions)):
            triples, weights = graph.weighted_part(split, part)
            assert weights is not None
            given = weights / np.float32(graph.mean_weight)
            if split != "train":  # A held-out triple needs no weight, and counts in full without one.
                given = np.where(given > 0, given, np.float32(1))
            _add_relative_weights(*_edges(triples, inverses), np.tile(given, 2), offsets, keys, relative_weights)


def path_files(graph: PreparedGraph) -> list[str]:
    return [*FILES, *[RELATIVE_WEIGHTS] * bool(graph.mean_weight)]


def _reserved(file: Path, size: int, kind: type[np.generic]) -> np.ndarray:
    """Writing to a mapping on a full disk would kill the process, so the file is filled first."""
    with file.open("wb") as stream:
        np.lib.format.write_array_header_1_0(
            stream, {"descr": np.dtype(kind).str, "fortran_order": False, "shape": (size,)}
        )
        for first in range(0, size, 2**20):
            stream.write(bytes(np.dtype(kind).itemsize * min(2**20, size - first)))
    return np.asarray(open_memmap(file, "r+"))


def _mapped(files: CheckedFiles, name: str) -> np.ndarray:
    if isinstance(files.folder, Path):
        with files.by_path(name) as file:
            # Copy-on-write, because Numba would compile every kernel a second time for read-only arrays.
            return np.asarray(open_memmap(file, "c"))
    with writing_to(tempfile.gettempdir()), tempfile.TemporaryFile(prefix="kg-dist-paths-") as local:
        files.copy(name, local)
        local.seek(0)
        np.lib.format.read_magic(local)
        _, _, kind = np.lib.format.read_array_header_1_0(local)
        return np.asarray(np.memmap(local, kind, "c", local.tell()))


def _edges(triples: Triples, inverses: Ids) -> tuple[Ids, Ids]:
    """Each edge's own entity and its key."""
    heads, relations, tails = triples.T
    backwards = edge_key(inverses[relations], heads, inverses[relations] == relations)
    return np.concatenate([heads, tails]), np.concatenate([edge_key(relations, tails, False), backwards])


def _sorted_rows(
    parts: Callable[[], Iterable[Triples]], entity_count: int, inverses: Ids, allocate: Callable[[int], Ids]
) -> tuple[Ids, Ids]:
    """A counting sort. Repeated triples leave unused keys at the end."""
    offsets = np.zeros(entity_count + 2, np.int64)
    for part in parts():
        np.add.at(offsets, part[:, ::2].ravel() + 2, 1)
    keys = allocate(int(np.cumsum(offsets, out=offsets)[-1]))
    for part in parts():
        _scatter(*_edges(part, inverses), offsets[1:], keys)
    _sort_and_merge(offsets[:-1], keys)
    return offsets[:-1], keys


@kernel
def _scatter(owners: Ids, given: Ids, cursors: Ids, keys: Ids) -> None:
    for at in range(len(owners)):
        keys[cursors[owners[at]]] = given[at]
        cursors[owners[at]] += 1


@kernel
def _add_relative_weights(
    owners: Ids, edges: Ids, given: Features, offsets: Ids, keys: Ids, relative_weights: Features
) -> None:
    for at in range(len(owners)):
        edge = lower_bound(keys, offsets[owners[at]], offsets[owners[at] + 1], unmirrored(edges[at]))
        relative_weights[edge] = min(1.0, relative_weights[edge] + given[at])


@compiled(nogil=True)
def _sort_and_merge(offsets: Ids, keys: Ids) -> None:
    """In place. Of an edge and its mirror image, the one that was stored stays."""
    start = kept = 0
    for row in range(1, len(offsets)):
        keys[start : offsets[row]].sort()
        for at in range(start, offsets[row]):
            if at == start or unmirrored(keys[at]) != unmirrored(keys[kept - 1]):
                keys[kept] = keys[at]
                kept += 1
        start, offsets[row] = offsets[row], kept


@kernel
def _row(edges: Edges, entity: int) -> tuple[int, int]:
    return row_of(edges, entity)


@kernel
def _find_edge_ranges(edges: Edges, anchors: Ids, relation_ids: Ids, starts: Ids, stops: Ids) -> None:
    for query in range(len(anchors)):
        starts[query], stops[query] = edge_range_of(edges, anchors[query], relation_ids[query])


@kernel
def _list_ends(edges: Edges, starts: Ids, stops: Ids, entries: Ids) -> None:
    count = 0
    for query in range(len(starts)):
        for edge in range(starts[query], stops[query]):
            entries[count] = pair_key(query, end_of(key_at(edges, edge)))
            count += 1


@kernel
def _first_ends(edges: Edges, starts: Ids, stops: Ids, ends: NDArray[np.int64]) -> None:
    for query in range(len(starts)):
        for at in range(min(stops[query] - starts[query], ends.shape[1])):
            ends[query, at] = end_of(key_at(edges, starts[query] + at))

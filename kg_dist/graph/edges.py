"""Every entity's edges, in both directions, as compressed sparse rows: how they are sorted, and searched."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kg_dist.graph.keys import edge_key, high_of, low_of, pair_key, relation_of, unmirrored
from kg_dist.graph.queries import Ids
from kg_dist.store.graph import Triples

SORTED_AT_ONCE = 2**20
_FEW_SEARCHES = 24
_NONE = np.empty(0, np.int64)


class Edges(NamedTuple):
    """A row is sorted by `edge_key`. The edges of the changed rows are numbered on from the stored ones."""

    offsets: Ids
    keys: Ids
    slots: NDArray[np.int32] = np.empty(0, np.int32)
    """[entities], or empty if no row has changed: 0, or one more than the place of the entity's changed row."""
    changed_offsets: Ids = _NONE
    changed_keys: Ids = _NONE

    def rows(self, entities: Ids) -> tuple[Ids, Ids]:
        """The range of each one's edges. An entity beyond the stored ones has none, unless its row has changed."""
        starts, stops = (self.offsets.take(entities + step, mode="clip") for step in (0, 1))
        if len(self.slots) and len(these := np.flatnonzero(slots := self.slots[entities])):
            starts[these], stops[these] = (
                len(self.keys) + self.changed_offsets[np.stack([slots[these] - 1, slots[these]])]
            )
        return starts, stops

    def keys_between(self, start: int, stop: int) -> Ids:
        """Within one row."""
        stored = len(self.keys)
        return self.keys[start:stop] if stop <= stored else self.changed_keys[start - stored : stop - stored]

    def keys_at(self, edges: Ids) -> Ids:
        if not len(self.changed_keys):
            return self.keys.take(edges)
        found = self.changed_keys.take(edges - len(self.keys), mode="clip")
        is_stored = edges < len(self.keys)
        found[is_stored] = self.keys.take(edges[is_stored])
        return found

    def first_from(self, starts: Ids, stops: Ids, keys: Ids) -> Ids:
        """In each range of edges, the first whose key is no lower, or else its end."""
        if len(keys) <= _FEW_SEARCHES:  # As for a single query, where each call of NumPy counts.
            ranges = zip(starts.tolist(), stops.tolist(), keys.tolist(), strict=True)
            return starts + np.array([self.keys_between(a, b).searchsorted(key) for a, b, key in ranges], np.int64)
        starts, stops, open_ = starts.copy(), stops.copy(), np.flatnonzero(starts < stops)
        while len(open_):
            low, high = starts[open_], stops[open_]
            middles = (low + high) >> 1
            is_lower = self.keys_at(middles) < keys[open_]
            starts[open_], stops[open_] = low, high = np.where(is_lower, [middles + 1, high], [low, middles])
            open_ = open_[low < high]
        return starts

    def find(self, owners: Ids, keys: Ids) -> tuple[Ids, NDArray[np.bool_]]:
        """The number of each such edge or its mirror image, and whether there is one."""
        starts, stops = self.rows(owners)
        edges = self.first_from(starts, stops, keys := unmirrored(keys))
        is_there = edges < stops
        is_there[is_there] = unmirrored(self.keys_at(edges[is_there])) == keys[is_there]
        return edges, is_there


def edges_of(triples: Triples, inverses: Ids) -> tuple[Ids, Ids]:
    """Each edge's own entity and its key: first from the heads, and then from the tails."""
    heads, relations, tails = triples.T
    backwards = edge_key(inverses[relations], heads, inverses[relations] == relations)
    return np.concatenate([heads, tails]), np.concatenate([edge_key(relations, tails, False), backwards])


def sorted_rows(
    parts: Callable[[], Iterable[tuple[Ids, Ids]]],
    row_count: int,
    relation_id_count: int,
    allocate: Callable[[int], Ids] = lambda size: np.empty(size, np.int64),
) -> tuple[Ids, Ids]:
    """Offsets and keys, by a counting sort of the parts' rows and keys. It holds one part at a time.

    Repeated edges leave unused keys at the end of what was allocated.
    """
    cursors = np.zeros(row_count + 2, np.int64)
    for rows, _ in parts():
        np.add.at(cursors, rows + 2, 1)
    keys = allocate(int(np.cumsum(cursors, out=cursors)[-1]))
    for rows, given in parts():
        by_row = np.sort(pair_key(rows, np.arange(len(rows))))
        rows, places = high_of(by_row), np.arange(len(rows))
        firsts = np.maximum.accumulate(places * (np.diff(rows, prepend=-1) != 0))
        keys[cursors[rows + 1] + places - firsts] = given[low_of(by_row)]
        np.add.at(cursors, rows + 1, 1)
    return _sort_and_merge(cursors[:-1], keys, relation_id_count), keys


def _sort_and_merge(offsets: Ids, keys: Ids, base: int) -> Ids:
    """In place; returns the new offsets. Of an edge and its mirror image, the one that was stored stays."""
    merged, first = np.zeros_like(offsets), 0
    while first < len(offsets) - 1:
        # Several rows are sorted at once, with a row's number beside the relation id.
        stop = int(offsets.searchsorted(offsets[first] + SORTED_AT_ONCE, side="right")) - 1
        stop = max(first + 1, min(stop, first + 2**31 // base))
        rows = np.arange(stop - first).repeat(np.diff(offsets[first : stop + 1]))
        some = np.sort(pair_key(rows * base, 0) + keys[offsets[first] : offsets[stop]])
        is_first = np.diff(unmirrored(some), prepend=-1) != 0
        some, rows = some[is_first], rows[is_first]
        keys[merged[first] :][: len(some)] = pair_key(relation_of(some) - rows * base, low_of(some))
        merged[first + 1 : stop + 1] = merged[first] + np.bincount(rows, minlength=stop - first).cumsum()
        first = stop
    return merged

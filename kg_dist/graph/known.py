"""The one index of known triples. Filtered ranking, predictions, false triples and filtered negatives all ask it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kg_dist.core import memory
from kg_dist.graph.keys import PAIR_IDS, first_key, low_of, pair_key
from kg_dist.graph.queries import Ids, Queries
from kg_dist.graph.search import find, matches, sorted_distinct
from kg_dist.store.graph import SPLITS, PreparedGraph, Triples

WITHOUT_TEST = ("train", "valid")
"""The splits that may shape a model."""
_BYTES_PER_TRIPLE = 3 * 16
_ALL_IDS = (0, PAIR_IDS)


class KnownAnswers(NamedTuple):
    """What is known to answer each of some queries."""

    entries: Ids
    """Sorted and distinct: the `pair_key` of a list's number and one of its answers."""
    lists: Ids
    """[queries]: the number of each query's list, or -1 if it has none."""

    def take(self, which: slice | Ids) -> Self:
        return self._replace(lists=self.lists[which])

    def contains(self, answers: Ids) -> NDArray[np.bool_]:
        """answers: [..., queries]; whether each is a known answer to its query."""
        return find(self.entries, pair_key(self.lists, answers))[1]

    def counts(self, allowed: NDArray[np.bool_] | None) -> Ids:
        """[queries]: how many of its answers are allowed. allowed: [entities], or None for all."""
        entries = self.entries if allowed is None else self.entries[allowed[low_of(self.entries)]]
        return entries.searchsorted(first_key(self.lists + 1)) - entries.searchsorted(first_key(self.lists))

    def one_of_each(self, draws: Ids) -> tuple[Ids, Ids]:
        """draws: [queries], not negative. The positions of the queries that have an answer, and one drawn for each."""
        asking, starts, counts = self.answered()
        return asking, self.answers_at(starts + draws[asking] % counts)

    def answered(self) -> tuple[Ids, Ids, Ids]:
        """The positions of the queries that have an answer, where each one's entries start, and how many they are."""
        starts, stops = (self.entries.searchsorted(first_key(self.lists + step)) for step in (0, 1))
        asking = np.flatnonzero(stops > starts)
        return asking, starts[asking], (stops - starts)[asking]

    def answers_at(self, entries: Ids | slice) -> Ids:
        return low_of(self.entries[entries])

    def joined(self, other: "KnownAnswers") -> "KnownAnswers":
        """other: for the same queries."""
        _, firsts, lists = np.unique(np.stack([self.lists, other.lists]), True, True, axis=1)
        entries = [pair_key(*each.take(firsts).pairs()) for each in (self, other)]
        return KnownAnswers(sorted_distinct(np.concatenate(entries)), lists.ravel())

    def pairs(self, within: tuple[int, int] = _ALL_IDS) -> tuple[Ids, Ids]:
        """Every known answer in a range of ids: its query's position, rising, and the answer."""
        firsts = first_key(self.lists)
        queries, found = matches(self.entries, firsts + within[0], firsts + (within[1] - 1))
        return queries, self.entries[found] - firsts[queries]


class BitmapFilter:
    """Passes the given ids, and few others. Most triples of a large graph concern no query, and a search is slow."""

    _MASK = 2**22 - 1

    def __init__(self, ids: Ids) -> None:
        self._bitmap = np.zeros(self._MASK + 1, dtype=bool)
        self._bitmap[ids & self._MASK] = True

    def may_hold(self, ids: Ids) -> NDArray[np.bool_]:
        return self._bitmap[ids & self._MASK]


_Reading = Callable[[Triples, BitmapFilter | None], Iterator[Queries]]
"""Reads triples as answered queries. It may skip those whose anchor fails the filter."""


class KnownTriples:
    """The triples of some splits, with the mirror images of those whose relation is declared symmetric.

    A lookup passes over the partitions once, and holds only its own answers. If the graph is small, a second lookup
    of the same kind builds an index of all triples instead, which serves the later ones.
    """

    def __init__(
        self,
        graph: PreparedGraph,
        splits: Sequence[str] = SPLITS,
        added: Triples | None = None,
        always_index: bool = False,
        truths: Sequence[bool] = (True,),
    ) -> None:
        """added: further triples, with their mirror images. always_index: however large the graph is.

        truths: whether it holds the true triples, those marked false, or both.
        """
        self._graph, self._splits, self._added = graph, splits, [] if added is None else [added]
        self._truths = truths
        self.count = sum(graph.triple_count(split, truth) for split in splits for truth in truths)
        is_small = _BYTES_PER_TRIPLE * self.count <= memory.KEPT_BYTES
        self._may_index = always_index or is_small
        self._asked: set[str] = set()
        self._indexes: dict[str, tuple[Ids, Ids]] = {}

    def answers(self, queries: Queries, within: tuple[int, int] = _ALL_IDS) -> KnownAnswers:
        """The entities that answer each query. Those outside the range of ids `within` may be left out."""
        return self._look_up(self._entity_queries, queries, within)

    def relations(self, heads: Ids, tails: Ids) -> KnownAnswers:
        """The relations that lead from each head to its tail."""
        return self._look_up(self._relation_queries, Queries(heads, tails, tails), _ALL_IDS)

    def contains(self, triples: Triples) -> NDArray[np.bool_]:
        return self.relations(triples[:, 0], triples[:, 2]).contains(triples[:, 1])

    def neighbour_count(self, entity: int) -> int:
        ends = [part[part[:, side] == entity, 2 - side] for part in self.parts() for side in (0, 2)]
        return len(np.setdiff1d(np.concatenate(ends), [entity]))

    def parts(self) -> Iterator[Triples]:
        return chain(*(self._graph.fact_parts(*self._splits, true=truth) for truth in self._truths), self._added)

    def _look_up(self, read: _Reading, queries: Queries, within: tuple[int, int]) -> KnownAnswers:
        kind = read.__name__
        if kind in self._asked and self._may_index and kind not in self._indexes:
            self._indexes[kind] = self._index(read)
        self._asked.add(kind)
        keys, entries = self._indexes.get(kind) or self._scan(read, queries, within)
        lists, is_listed = find(keys, queries.keys())
        return KnownAnswers(entries, np.where(is_listed, lists, -1))

    def _scan(self, read: _Reading, queries: Queries, within: tuple[int, int]) -> tuple[Ids, Ids]:
        """The queries' distinct keys, and their entries. Numbering the keys first keeps an entry within 64 bits."""
        keys, anchors, entries = sorted_distinct(queries.keys()), BitmapFilter(queries.anchors), [np.empty(0, np.int64)]
        for known in (known for part in self.parts() for known in read(part, anchors)):
            lists, is_asked = find(keys, known.keys())
            is_wanted = is_asked & (within[0] <= known.answers) & (known.answers < within[1])
            entries.append(pair_key(lists[is_wanted], known.answers[is_wanted]))
        return keys, sorted_distinct(np.concatenate(entries))

    def _index(self, read: _Reading) -> tuple[Ids, Ids]:
        """As `_scan`, for every query that has an answer."""
        columns = [np.stack([known.keys(), known.answers]) for part in self.parts() for known in read(part, None)]
        keys, answers = np.concatenate([np.empty((2, 0), np.int64), *columns], axis=1)
        del columns
        order = np.argsort(keys)
        is_first = np.diff(keys[order], prepend=-1) != 0
        return keys[order[is_first]], sorted_distinct(pair_key(is_first.cumsum() - 1, answers[order]))

    def _entity_queries(self, triples: Triples, anchors: BitmapFilter | None) -> Iterator[Queries]:
        for anchor, offset in ((0, 0), (2, self._graph.relation_count)):
            these = triples if anchors is None else triples[anchors.may_hold(triples[:, anchor])]
            yield Queries(these[:, anchor], these[:, 1] + offset, these[:, 2 - anchor])

    def _relation_queries(self, triples: Triples, anchors: BitmapFilter | None) -> Iterator[Queries]:
        """The tail and the relation change places, so that the relation is the answer."""
        heads, relations, tails = (triples if anchors is None else triples[anchors.may_hold(triples[:, 0])]).T
        yield Queries(heads, tails, relations)

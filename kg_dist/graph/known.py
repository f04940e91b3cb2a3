"""What is known to answer some queries, and how that is found in a pass over a prepared graph."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kg_dist.graph.keys import PAIR_IDS, first_key, low_of, pair_key
from kg_dist.graph.queries import Ids, Queries
from kg_dist.graph.search import find, matches, sorted_distinct
from kg_dist.store.graph import SPLITS, PreparedGraph, Triples

WITHOUT_TEST = ("train", "valid")
"""The splits that may shape a model."""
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


class KnownTriples:
    """The triples of some splits, with the mirror images of those whose relation is declared symmetric.

    It is for one large lookup, such as an evaluation's filter: that passes over the partitions, and holds only its own
    answers. Whatever asks again and again has a `GraphIndex`.
    """

    def __init__(
        self,
        graph: PreparedGraph,
        splits: Sequence[str] = SPLITS,
        added: Triples | None = None,
        truths: Sequence[bool] = (True,),
    ) -> None:
        """added: further triples, with their mirror images. truths: the true triples, those marked false, or both."""
        self._graph, self._splits, self._added, self._truths = graph, splits, [] if added is None else [added], truths

    def answers(self, queries: Queries, within: tuple[int, int] = _ALL_IDS) -> KnownAnswers:
        """The entities that answer each query. Those outside the range of ids `within` are left out."""
        # Numbering the keys first keeps an entry within 64 bits.
        (keys, lists), anchors = np.unique(queries.keys(), return_inverse=True), BitmapFilter(queries.anchors)
        entries = [np.empty(0, np.int64)]
        for part, asks_head in ((part, asks_head) for part in self.parts() for asks_head in (False, True)):
            these = part[anchors.may_hold(part[:, 2 * asks_head])]
            known = Queries.one_side(these, self._graph.relation_count, asks_head)
            places, is_asked = find(keys, known.keys())
            is_wanted = is_asked & (within[0] <= known.answers) & (known.answers < within[1])
            entries.append(pair_key(places[is_wanted], known.answers[is_wanted]))
        return KnownAnswers(sorted_distinct(np.concatenate(entries)), lists)

    def contains(self, triples: Triples) -> NDArray[np.bool_]:
        queries = Queries.one_side(triples, self._graph.relation_count, ask_head=False)
        return self.answers(queries).contains(queries.answers)

    def parts(self) -> Iterator[Triples]:
        return chain(*(self._graph.fact_parts(*self._splits, true=truth) for truth in self._truths), self._added)

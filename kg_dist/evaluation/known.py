"""The known answers to some queries, found in one pass over the graph's partitions."""

from collections.abc import Iterable
from copy import copy
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kg_dist.sampling.queries import Ids, Queries
from kg_dist.store.graph import PreparedGraph, Triples


def locate(sorted_keys: Ids, keys: Ids) -> tuple[Ids, NDArray[np.bool_]]:
    """Where each key stands among the sorted ones, and whether it is there at all."""
    places = np.searchsorted(sorted_keys, keys)
    if not len(sorted_keys):
        return places, np.zeros(keys.shape, dtype=bool)
    return places, sorted_keys.take(places, mode="clip") == keys


def matches(sorted_keys: Ids, lowest: Ids, highest: Ids) -> tuple[Ids, Ids]:
    """Every pair of a range of keys, both ends included, and a sorted key in it: the places of both."""
    starts = np.searchsorted(sorted_keys, lowest)
    sizes = np.searchsorted(sorted_keys, highest, side="right") - starts
    ranges = np.repeat(np.arange(len(sizes)), sizes)
    return ranges, np.arange(len(ranges)) + (starts - sizes.cumsum() + sizes)[ranges]


class Sieve:
    """Passes some ids, and few others. Most triples of a large graph concern no query, and a search is slow."""

    _MASK = 2**22 - 1

    def __init__(self, ids: Ids) -> None:
        self._holes = np.zeros(self._MASK + 1, dtype=bool)
        self._holes[ids & self._MASK] = True

    def may_hold(self, ids: Ids) -> NDArray[np.bool_]:
        return self._holes[ids & self._MASK]


class KnownAnswers:
    """Holds only the answers to the given queries, and of those only the ones in the id range `within`."""

    def __init__(
        self, graph: PreparedGraph, queries: Queries, parts: Iterable[Triples], within: tuple[int, int] | None = None
    ) -> None:
        self._entity_count = entity_count = graph.entity_count
        low, high = within or (0, entity_count)
        # Numbering the distinct questions first keeps the keys below within 64 bits on any graph.
        self._questions, self._question_of = np.unique(queries.questions(entity_count), return_inverse=True)
        anchors = Sieve(queries.anchors)
        found = [np.empty(0, dtype=np.int64)]
        for part in parts:
            for relation_offset, anchor, answer in ((0, 0, 2), (graph.relation_count, 2, 0)):
                facts = part[anchors.may_hold(part[:, anchor])]
                answered = Queries(facts[:, anchor], facts[:, 1] + relation_offset, facts[:, answer])
                question, asked = locate(self._questions, answered.questions(entity_count))
                wanted = asked & (low <= facts[:, answer]) & (facts[:, answer] < high)
                found.append(question[wanted] * entity_count + facts[wanted, answer])
        self._keys = np.unique(np.concatenate(found))

    def narrowed_to(self, queries: Queries) -> Self:
        """For some of the given queries, in any order. It shares the answers, so it costs little."""
        narrowed = copy(self)
        narrowed._question_of = np.searchsorted(self._questions, queries.questions(self._entity_count))
        return narrowed

    def contains(self, answers: Ids) -> NDArray[np.bool_]:
        """answers: [..., queries]; whether each is a known answer to its query."""
        return locate(self._keys, self._question_of * self._entity_count + answers)[1]

    def pairs(self, which: slice, within: tuple[int, int] | None = None) -> tuple[Ids, Ids]:
        """For a run of the queries, every known answer in a range of ids: the query's place in that run, and the id."""
        first_keys, (low, high) = self._question_of[which] * self._entity_count, within or (0, self._entity_count)
        places, found = matches(self._keys, first_keys + low, first_keys + high - 1)
        return places, self._keys[found] - first_keys[places]

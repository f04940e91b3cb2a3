"""Finds twins: relations that state the same facts, being symmetric, each other's inverse, or duplicates.

A test triple whose twin is in train is looked up rather than predicted, so the split keeps twins together.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from kg_dist.preparation.kinds import TRAIN
from kg_dist.preparation.pairs import Rows, starts_run

_FEWEST_PAIRS, _LEAST_OVERLAP = 4, 0.7
"""A symmetric relation of which a quarter is missing still counts."""
_MOST_LINKS = 1000
"""Two entities with more triples between them are passed over, since the work grows with the square of that number."""


class SharedPairs(NamedTuple):
    """Each [relations, relations]: the distinct true pairs that two relations share, without self-loops."""

    same: sparse.csr_array
    """In the same direction. Its diagonal has each relation's own pairs."""
    opposite: sparse.csr_array

    @classmethod
    def of(cls, rows: Rows, relation_count: int) -> Self:
        """rows: merged."""
        rows = rows.take((rows.kind == TRAIN) & (rows.head != rows.tail))
        pair = starts_run(rows.pair()).cumsum()
        links = np.bincount(pair)[pair]
        alone = sparse.diags_array(np.bincount(rows.relation[links == 1], minlength=relation_count), dtype=np.int64)
        is_shared, is_reversed = (links > 1) & (links <= _MOST_LINKS), rows.is_reversed()

        def incidence(chosen: NDArray[np.bool_]) -> sparse.csr_array:
            """[pairs, relations]"""
            places = (pair[chosen], rows.relation[chosen])
            return sparse.csr_array((np.ones(len(places[0]), np.int64), places), (len(pair) + 1, relation_count))

        forwards, backwards = incidence(is_shared & ~is_reversed), incidence(is_shared & is_reversed)
        crossing = forwards.T @ backwards
        return cls(alone + forwards.T @ forwards + backwards.T @ backwards, crossing + crossing.T)

    def joined(self, other: "SharedPairs") -> "SharedPairs":
        return SharedPairs(self.same + other.same, self.opposite + other.opposite)

    def twins(self) -> list[dict[str, Any]]:
        """As the manifest lists them."""
        pairs, found = self.same.diagonal(), []
        for is_reversed, counts in ((False, self.same.tocoo()), (True, self.opposite.tocoo())):
            (relations, others), shared = counts.coords, counts.data
            is_twin = shared / np.maximum(pairs[relations], pairs[others]) >= _LEAST_OVERLAP
            is_twin &= (shared >= _FEWEST_PAIRS) & (is_reversed | (relations != others))
            found += [
                (int(relation), int(other), is_reversed, float(count / pairs[relation]))
                for relation, other, count in zip(relations[is_twin], others[is_twin], shared[is_twin], strict=True)
            ]
        return [dict(zip(("relation", "other", "is_reversed", "overlap"), twin, strict=True)) for twin in sorted(found)]


class TwinGroups:
    """The triples between two entities under one class of twins form a group. Any other triple is one by itself."""

    def __init__(self, rows: Rows, classes: NDArray[np.int64]) -> None:
        """rows: merged. classes: [relations], as `twin_classes` gives them."""
        members = np.flatnonzero((classes >= 0)[rows.relation])
        twins = rows.take(members)
        groups = starts_run(twins.pair()).cumsum() * len(classes) + classes[twins.relation]
        order = np.argsort(groups, kind="stable")
        self._members, self._starts = members[order], np.flatnonzero(starts_run(groups[order]))

    def spread(self, reduction: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
        """[rows]: for each, the reduction of the values of its group."""
        reduced, spread = reduction.reduceat(values[self._members], self._starts), values.copy()
        spread[self._members] = reduced.repeat(np.diff(self._starts, append=len(self._members)))
        return spread

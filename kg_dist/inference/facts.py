"""A graph's true triples, looked up by any two of their parts."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from kg_dist.evaluation.known import matches
from kg_dist.sampling.queries import Ids
from kg_dist.store.graph import SPLITS, PreparedGraph, Triples, join_triples
from kg_dist.training import memory

_BYTES_PER_TRIPLE = 3 * 16


class Facts:
    """Those of a small graph are kept and sorted when first asked for. A large one's are read again each time."""

    def __init__(self, graph: PreparedGraph, splits: Sequence[str] = SPLITS, added: Triples | None = None) -> None:
        self._graph, self._splits, self._added = graph, splits, [] if added is None else [added]
        self._is_small = _BYTES_PER_TRIPLE * sum(map(graph.triple_count, splits)) <= memory.KEPT_BYTES
        self._sorted: dict[int, tuple[Ids, Ids]] = {}

    def completions(self, triples: Triples, missing: int) -> tuple[Ids, Ids]:
        """Every known value for the column `missing`: the rising places of the triples that it completes, and it."""
        keys = _keys(triples, missing)
        if self._is_small:
            if missing not in self._sorted:
                facts = join_triples(list(self._parts()))
                order = np.argsort(all_keys := _keys(facts, missing))
                self._sorted[missing] = all_keys[order], facts[order, missing]
            sorted_keys, values = self._sorted[missing]
            places, found = matches(sorted_keys, keys, keys)
            return places, values[found]
        order, pairs = np.argsort(keys), [np.empty((2, 0), dtype=np.int64)]
        for part in self._parts():
            rows, asking = matches(keys[order], part_keys := _keys(part, missing), part_keys)
            pairs.append(np.stack([order[asking], part[rows, missing]]))
        places, values = np.concatenate(pairs, axis=1)
        return np.sort(places), values[np.argsort(places, kind="stable")]

    def contain(self, triples: Triples) -> NDArray[np.bool_]:
        places, relations = self.completions(triples, 1)
        return np.bincount(places[relations == triples[places, 1]], minlength=len(triples)) > 0

    def neighbour_count(self, entity: int) -> int:
        ends = [part[part[:, side] == entity, 2 - side] for part in self._parts() for side in (0, 2)]
        return len(np.setdiff1d(np.concatenate(ends), [entity]))

    def _parts(self) -> Iterator[Triples]:
        return chain(self._graph.fact_parts(*self._splits), self._added)


def _keys(triples: Triples, missing: int) -> Ids:
    first, second = (column for column in range(3) if column != missing)
    return triples[:, first] << 32 | triples[:, second]

"""A prepared graph with the changes that came after training, or with other facts in place of its own."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from kg_dist.graph.search import are_among
from kg_dist.store.graph import PreparedGraph, Triples

Types = tuple[list[str], NDArray[np.int32]]
"""As a graph's `entity_types`."""


class ExtendedGraph(PreparedGraph):
    """For evaluation, which reads a graph's triples split by split. New ones count as train, and the relations stay."""

    def __init__(
        self, graph: PreparedGraph, true: Triples, false: Triples, unknown: Triples | None, types: Types
    ) -> None:
        """unknown: the removed triples, or None if none of the graph's own hold. types: of all entities."""
        vars(self).update(vars(graph), entity_types=types, entity_count=len(types[1]))
        self._earlier, self._added = None if unknown is None else graph, {True: true, False: false}
        self._dropped = {
            truth: graph.with_mirrors(
                np.concatenate([self._added[not truth], true[:0] if unknown is None else unknown])
            )
            for truth in (True, False)
        }

    def triple_count(self, split: str, true: bool = True) -> int:
        if len(self._dropped[true]):
            return sum(map(len, self.triple_parts(split, true=true)))
        earlier = self._earlier.triple_count(split, true) if self._earlier else 0
        return earlier + len(self._added[true]) * (split == "train")

    def triple_parts(self, *splits: str, true: bool = True) -> Iterator[Triples]:
        earlier = self._earlier.triple_parts(*splits, true=true) if self._earlier else ()
        return chain((self._kept(part, true) for part in earlier), [self._added[true]] * ("train" in splits))

    def training_sample(self) -> Iterator[Triples]:
        earlier = self._earlier.training_sample() if self._earlier else ()
        return chain((self._kept(part, True) for part in earlier), [self._added[True]])

    def _kept(self, triples: Triples, true: bool) -> Triples:
        return triples[~are_among(triples, self._dropped[true])]

"""A prepared graph with facts that came after training, or with other facts in place of its own."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from kg_dist.store.graph import PreparedGraph, Triples

Types = tuple[list[str], NDArray[np.int32]]
"""As a graph's `entity_types`."""


class ExtendedGraph(PreparedGraph):
    """For what reads a graph's triples by id. The facts count as training triples, and the relations stay."""

    def __init__(self, graph: PreparedGraph, facts: Triples, false: Triples, types: Types, keeps_triples: bool) -> None:
        """types: of all entities, which they also count. keeps_triples: whether the graph's own still hold."""
        vars(self).update(vars(graph), entity_types=types, entity_count=len(types[1]))
        self._earlier, self._facts = graph if keeps_triples else None, {True: facts, False: false}

    def triple_count(self, split: str, true: bool = True) -> int:
        earlier = self._earlier.triple_count(split, true) if self._earlier else 0
        return earlier + len(self._facts[true]) * (split == "train")

    def triple_parts(self, *splits: str, true: bool = True) -> Iterator[Triples]:
        earlier = self._earlier.triple_parts(*splits, true=true) if self._earlier else ()
        return chain(earlier, [self._facts[true]] * ("train" in splits))

    def training_sample(self) -> Iterator[Triples]:
        return chain(self._earlier.training_sample() if self._earlier else (), [self._facts[True]])

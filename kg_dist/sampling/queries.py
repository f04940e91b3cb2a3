"""Triples as questions with one entity hidden."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kg_dist.store.graph import Triples

Ids = NDArray[np.int64]


class Queries(NamedTuple):
    """Three arrays [queries]. `directed` is `r` where the tail is asked for, and `relations + r` for the head."""

    anchors: Ids
    directed: Ids
    answers: Ids

    @classmethod
    def one_side(cls, triples: Triples, relation_count: int, ask_head: NDArray[np.bool_] | bool) -> Self:
        heads, relations, tails = triples.T
        directed = np.where(ask_head, relations + relation_count, relations)
        return cls(np.where(ask_head, tails, heads), directed, np.where(ask_head, heads, tails))

    @classmethod
    def both_sides(cls, triples: Triples, relation_count: int) -> Self:
        """Each triple's tail query and then its head query: side by side, one worker encodes their entities."""
        return cls.one_side(triples.repeat(2, axis=0), relation_count, np.tile([False, True], len(triples)))

    def questions(self, entity_count: int) -> Ids:
        """[queries]: keys that are equal where queries ask the same, whatever their answers."""
        return self.directed * entity_count + self.anchors

    def take(self, which: slice | Ids) -> Self:
        return type(self)(*(column[which] for column in self))

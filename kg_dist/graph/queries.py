"""Queries: triples with one entity hidden.

A query gives one entity, its anchor, and a relation id. Relation ids include inverses: with R relations, `r` asks for
the tail of (anchor, r, ?), and `R + r` for the head of (?, r, anchor).
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kg_dist.graph.keys import pair_key
from kg_dist.store.graph import Triples

Ids = NDArray[np.int64]


class Queries(NamedTuple):
    """Three arrays [queries]."""

    anchors: Ids
    relation_ids: Ids
    answers: Ids

    @classmethod
    def one_side(cls, triples: Triples, relation_count: int, ask_head: NDArray[np.bool_] | bool) -> Self:
        heads, relations, tails = triples.T
        relation_ids = np.where(ask_head, relations + relation_count, relations)
        return cls(np.where(ask_head, tails, heads), relation_ids, np.where(ask_head, heads, tails))

    @classmethod
    def both_sides(cls, triples: Triples, relation_count: int) -> Self:
        """Each triple's tail query and then its head query: side by side, one worker encodes their entities."""
        return cls.one_side(triples.repeat(2, axis=0), relation_count, np.tile([False, True], len(triples)))

    def keys(self) -> Ids:
        """[queries]: equal where queries ask the same, whatever their answers."""
        return pair_key(self.relation_ids, self.anchors)

    def distinct(self) -> tuple[Self, Ids]:
        """One of each that asks the same, by anchor, and every query's position among those."""
        by_anchor = pair_key(self.anchors, self.relation_ids)
        _, firsts, positions = np.unique(by_anchor, return_index=True, return_inverse=True)
        return self.take(firsts), positions

    def take(self, which: slice | Ids) -> Self:
        return type(self)(*(column[which] for column in self))


def with_inverses(relations: NDArray[np.integer], is_outgoing: NDArray[np.bool_], relation_count: int) -> Ids:
    """The relation ids of stored neighbours. is_outgoing: whether the neighbour is the triple's tail."""
    return np.where(is_outgoing, relations, relations.astype(np.int64) + relation_count)

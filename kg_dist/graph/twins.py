"""Twins: relations that state the same facts, as a symmetric, an inverse or a duplicate relation does.

They are held out together, so no validation triple has its twin in train, and nothing could learn from those that a
twin gives a triple away. Such a triple is *implied*, and what that is worth follows from counts instead.
"""

import numpy as np
from numpy.typing import NDArray

from kg_dist.graph.index import GraphIndex
from kg_dist.graph.queries import Ids, Queries
from kg_dist.store.graph import PreparedGraph


class Twins:
    def __init__(self, graph: PreparedGraph) -> None:
        count, found = graph.relation_count, graph.manifest["twins"]
        self.overlaps = np.zeros(count)
        """[relations]: the fraction of each one's triples that have a twin, or 0."""
        lists: list[list[int]] = [[] for _ in range(2 * count)]
        for twin in found:
            relation, is_reversed = twin["relation"], twin["is_reversed"]
            self.overlaps[relation] = max(self.overlaps[relation], twin["overlap"])
            lists[relation].append(twin["other"] + count * is_reversed)
            lists[relation + count].append(twin["other"] + count * (not is_reversed))
        width = max(map(len, lists))
        self._others = np.array([ids + [-1] * (width - len(ids)) for ids in lists], np.int64).reshape(2 * count, width)

    def imply(self, paths: GraphIndex, queries: Queries, candidates: Ids) -> NDArray[np.bool_]:
        """candidates: [queries, n], with -1 for none. Whether each answers a twin of its query."""
        is_implied = np.zeros(candidates.shape, bool)
        for others in self._others[queries.relation_ids].T:
            if len(these := np.flatnonzero(others >= 0)):
                known = paths.answers(queries.take(these)._replace(relation_ids=others[these]))
                is_implied[these] |= known.contains(candidates[these].T.clip(0)).T
        return is_implied & (candidates >= 0) & (candidates != queries.anchors[:, None])

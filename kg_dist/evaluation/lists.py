"""Precision, recall and nDCG of each query's best answers, as a recommender is measured."""

from typing import Any

import numpy as np

from kg_dist.evaluation.metrics import RankArray
from kg_dist.graph.keys import pair_key
from kg_dist.graph.queries import Ids
from kg_dist.store.graph import Triples

LENGTH = 10


def by_list(ranks: RankArray, by_popularity: RankArray, triples: Triples) -> dict[str, dict[str, Any]]:
    """ranks: filtered, [triples and then misses, 2]. A miss has no ids, so it counts as a query of its own."""
    found = {}
    for side, at, anchors in (("head", 1, triples[:, 2]), ("tail", 0, triples[:, 0])):
        queries = np.append(pair_key(triples[:, 1], anchors), -1 - np.arange(len(ranks) - len(triples)))
        if (is_asked := ~np.isnan(ranks[:, at])).any():
            distinct, lists = np.unique(queries[is_asked], return_inverse=True)
            own, popular = (_figures(each[is_asked, at], lists) for each in (ranks, by_popularity))
            found[side] = {"queries": len(distinct), **own, "popularity": popular}
    return found


def _figures(ranks: RankArray, lists: Ids) -> dict[str, float]:
    order, counts = np.lexsort([ranks, lists]), np.bincount(lists)
    lists = lists[order]
    # A filtered rank leaves out the query's other answers, but in its list the better ones stand before it.
    before = np.arange(len(lists)) - lists.searchsorted(lists)
    places = ranks[order] + before
    hits = np.bincount(lists, places <= LENGTH)
    gains, ideal = (np.bincount(lists, (each <= LENGTH) / np.log2(1 + each)) for each in (places, 1 + before))
    figures = {"precision": hits / LENGTH, "recall": hits / counts, "ndcg": gains / ideal}
    return {f"{name}@{LENGTH}": float(values.mean()) for name, values in figures.items()}

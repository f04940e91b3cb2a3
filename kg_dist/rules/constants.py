"""Rules with constants, such as "most singers are also songwriters". They are counted when a reason is asked for."""

from typing import NamedTuple

import numpy as np

from kg_dist.graph.index import GraphIndex
from kg_dist.graph.keys import end_of, high_of, low_of, pair_key, relation_of
from kg_dist.graph.queries import Ids
from kg_dist.graph.search import all_within, find, sorted_distinct
from kg_dist.rules.table import UNSEEN_PAIRS

_FEWEST_AGREEING, _LEAST_CONFIDENCE = 2, 0.05
_MOST_COUNTED = 50_000
"""Entities, over all the links that are tried for one end of a triple. The rarest links come first."""


class Link(NamedTuple):
    relation_id: int
    end: int


class SharedLink(NamedTuple):
    """An entity has one link, and `agreeing` of the `others` with that link have a second one too."""

    entity: int
    known: Link
    concluded: Link
    agreeing: int
    others: int

    @property
    def confidence(self) -> float:
        return self.agreeing / (UNSEEN_PAIRS + self.others)


def best_shared_link(graph: GraphIndex, head: int, relation: int, tail: int) -> SharedLink | None:
    """For the triple, from either end. The triple itself is never counted."""
    sides = (head, Link(relation, tail)), (tail, Link(int(graph.inverses[relation]), head))
    found = [each for side in sides if (each := _best_of_end(graph, *side)) and each.confidence >= _LEAST_CONFIDENCE]
    return max(found, key=lambda each: each.confidence, default=None)


def _best_of_end(graph: GraphIndex, entity: int, concluded: Link) -> SharedLink | None:
    keys = graph.row(entity)
    links = sorted_distinct(pair_key(relation_of(keys), end_of(keys)))
    links = links[links != pair_key(*concluded)]
    relation_ids, ends = high_of(links), low_of(links)
    starts, stops = _edges_back(graph, relation_ids, ends)
    order = np.argsort(stops - starts, kind="stable")
    if not len(tried := order[(stops - starts)[order].cumsum() <= _MOST_COUNTED]):
        return None
    owners, places = all_within(starts[tried], stops[tried])
    # A symmetric relation's pair may be stored in both directions.
    holders = sorted_distinct(pair_key(owners, end_of(graph.edges.keys_at(places))))
    holders = holders[low_of(holders) != entity]
    (start,), (stop,) = _edges_back(graph, *np.array([concluded]).T)
    agrees = find(end_of(graph.edges.keys_between(start, stop)), low_of(holders))[1]
    others, agreeing = (np.bincount(high_of(each), minlength=len(tried)) for each in (holders, holders[agrees]))
    best = np.argmax((agreeing >= _FEWEST_AGREEING) * agreeing / (UNSEEN_PAIRS + others))
    if agreeing[best] < _FEWEST_AGREEING:
        return None
    known = Link(int(relation_ids[tried[best]]), int(ends[tried[best]]))
    return SharedLink(entity, known, concluded, int(agreeing[best]), int(others[best]))


def _edges_back(graph: GraphIndex, relation_ids: Ids, ends: Ids) -> Ids:
    """[2, links]: the range of the edges that lead from each link's end to the entities that have that link."""
    return graph.edge_ranges(ends, graph.inverses[relation_ids])

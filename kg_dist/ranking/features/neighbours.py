"""What the edges of an anchor and a candidate say about them, apart from the paths between the two.

A constant edge is an edge together with its end, such as `language: French`. A rule with a constant says that entities
with some constant edge have some answer. There are too many to store, so their confidences are counted for each query,
in samples of bounded size: the first edges of an edge range, which are in random order.
"""

import math
from typing import NamedTuple

import numpy as np

from kg_dist.graph.edges import Edges
from kg_dist.graph.keys import end_of, relation_of, unmirrored
from kg_dist.graph.queries import Ids
from kg_dist.rules.kernels import (
    Features,
    Floats,
    cell_of,
    edge_range_end,
    edge_range_of,
    emptied,
    helper,
    kernel,
    key_at,
    new_table,
    row_of,
)

NEIGHBOUR_FEATURES = (
    "anchor's degree", "anchor's answers", "anchor's type compatibility",
    "degree", "anchors", "type compatibility", "is the anchor",
    "anchor's best constant edge", "anchor's second constant edge",
    "anchor's constant edges", "anchor's mean constant edge",
    "best constant edge", "second constant edge", "constant edges", "mean constant edge",
)  # fmt: skip
_BY_ANCHOR, _BY_CANDIDATE = 7, 11
MOST_EDGE_RANGES, UNSEEN_PEERS = 64, 3


class Samples(NamedTuple):
    """The most that are looked at."""

    peers: int
    """Of the entities that share a constant edge."""
    answers: int
    """Of one entity."""
    constant_edges: int
    """Of one entity."""
    per_relation: int
    """Of those constant edges, under one relation id."""

    @classmethod
    def for_peers(cls, peers: int) -> "Samples":
        return cls(peers, peers * 3 // 4, peers * 3 // 2, peers * 3 // 16)


class Scratch(NamedTuple):
    """For one thread."""

    table: Ids
    values: Ids
    counts: Ids
    sizes: Ids
    constant_edges: Ids

    @classmethod
    def for_candidates(cls, count: int, samples: Samples) -> "Scratch":
        most = max(count, samples.answers * samples.constant_edges)
        values, counts, sizes = np.empty((3, most), np.int64)
        return cls(new_table(most), values, counts, sizes, np.empty(samples.constant_edges, np.int64))


@helper
def _type_compatibility(edges: Edges, entity: int, compatibilities: Floats, relation_id: int) -> float:
    """The highest of `compatibilities` over its relation ids. 1 if it has an edge of that one."""
    start, stop = edge_range_of(edges, entity, relation_id)
    if start < stop:
        return 1.0
    (start, stop), best = row_of(edges, entity), 0.0
    for _ in range(MOST_EDGE_RANGES):
        if start == stop:
            break
        other: int = relation_of(key_at(edges, start))
        best, start = max(best, compatibilities[other]), edge_range_end(edges, start, stop)
    return best


@kernel
def type_features(edges: Edges, entities: Ids, compatibilities: Floats, relation_id: int, found: Floats) -> None:
    """found: [2, entities], each one's type compatibility as an anchor of that relation id, and its answer count."""
    for at in range(len(entities)):
        start, stop = edge_range_of(edges, entities[at], relation_id)
        found[0, at], found[1, at] = (
            _type_compatibility(edges, entities[at], compatibilities, relation_id),
            stop - start,
        )


@kernel
def _list_constant_edges(edges: Edges, entity: int, per_relation: int, constant_edges: Ids) -> int:
    """The keys of its first edges under each relation id. Returns how many."""
    (start, stop), count = row_of(edges, entity), 0
    for _ in range(MOST_EDGE_RANGES):
        if start == stop:
            break
        end = edge_range_end(edges, start, stop)
        for edge in range(start, min(end, start + per_relation, start + len(constant_edges) - count)):
            constant_edges[count] = unmirrored(key_at(edges, edge))
            count += 1
        if count == len(constant_edges):
            break
        start = end
    return count


@helper
def _note(features: Features, row: int, column: int, confidence: float) -> None:
    """Keeps the highest, the second highest and the noisy or."""
    features[row, column + 1] = max(features[row, column + 1], min(features[row, column], confidence))
    features[row, column] = max(features[row, column], confidence)
    features[row, column + 2] -= math.log1p(-confidence)


@kernel
def add_neighbour_features(
    edges: Edges,
    inverses: Ids,
    anchor: int,
    relation_id: int,
    anchor_compatibility: float,
    compatibilities: Floats,
    candidates: Ids,
    samples: Samples,
    scratch: Scratch,
    features: Features,
    first: int,
) -> None:
    """candidates: [n], or -1 for none. features: [n, columns], whose NEIGHBOUR_FEATURES begin at `first`."""
    table, values, counts, sizes, constant_edges = scratch
    (start, stop), (first_answer, answers_end) = row_of(edges, anchor), edge_range_of(edges, anchor, relation_id)
    mask = emptied(table, len(candidates))
    for row in range(len(candidates)):
        candidate, counts[row] = candidates[row], 0
        if candidate >= 0:
            table[cell_of(table, mask, candidates, candidate)] = row
            own, anchors = row_of(edges, candidate), edge_range_of(edges, candidate, inverses[relation_id])
            features[row, first], features[row, first + 1] = stop - start, answers_end - first_answer
            features[row, first + 2], features[row, first + 3] = anchor_compatibility, own[1] - own[0]
            features[row, first + 4] = anchors[1] - anchors[0]
            features[row, first + 5] = _type_compatibility(edges, candidate, compatibilities, inverses[relation_id])
            features[row, first + 6] = candidate == anchor

    # Of the other entities that share one of the anchor's constant edges and have an answer, how many have this one?
    constant_edge_count = _list_constant_edges(edges, anchor, samples.per_relation, constant_edges)
    for constant_edge in constant_edges[:constant_edge_count]:
        start, stop = edge_range_of(edges, end_of(constant_edge), inverses[relation_of(constant_edge)])
        peers = touched = 0
        for edge in range(start, min(stop, start + samples.peers)):
            peer = end_of(key_at(edges, edge))
            answer, end = edge_range_of(edges, peer, relation_id) if peer != anchor else (0, 0)
            peers += answer < end
            for each in range(answer, min(end, answer + samples.answers)):
                row = table[cell_of(table, mask, candidates, end_of(key_at(edges, each)))]
                if row >= 0:
                    if not counts[row]:
                        values[touched], touched = row, touched + 1
                    counts[row] += 1
        for row in values[:touched]:
            confidence, counts[row] = counts[row] / (peers + UNSEEN_PEERS), 0
            _note(features, row, first + _BY_ANCHOR, confidence)
            features[row, first + _BY_ANCHOR + 3] += confidence / constant_edge_count

    # Of the entities that share one of the candidate's constant edges, how many are answers already?
    sampled = min(answers_end - first_answer, samples.answers)
    if not sampled:
        return
    mask, distinct = emptied(table, sampled * samples.constant_edges), 0
    for edge in range(first_answer, first_answer + sampled):
        listed = _list_constant_edges(edges, end_of(key_at(edges, edge)), samples.per_relation, constant_edges)
        for constant_edge in constant_edges[:listed]:
            cell = cell_of(table, mask, values, constant_edge)
            if table[cell] < 0:
                table[cell], values[distinct], counts[distinct], sizes[distinct] = distinct, constant_edge, 0, 0
                distinct += 1
            counts[table[cell]] += 1
    for row in range(len(candidates)):
        if candidates[row] < 0:
            continue
        constant_edge_count = _list_constant_edges(edges, candidates[row], samples.per_relation, constant_edges)
        for constant_edge in constant_edges[:constant_edge_count]:
            at = table[cell_of(table, mask, values, constant_edge)]
            if at >= 0:
                if not sizes[at]:
                    start, stop = edge_range_of(edges, end_of(constant_edge), inverses[relation_of(constant_edge)])
                    sizes[at] = stop - start
                # The one that was seen is not scaled up from the sample: most constant edges are seen just once.
                hits = 1 + (counts[at] - 1) * (answers_end - first_answer) / sampled
                confidence = min(hits, sizes[at]) / (sizes[at] + UNSEEN_PEERS)
                _note(features, row, first + _BY_CANDIDATE, confidence)
                features[row, first + _BY_CANDIDATE + 3] += confidence / constant_edge_count

"""The known triples, against a plain set of them."""

import itertools

import numpy as np

from kg_dist.graph.known import KnownTriples
from kg_dist.graph.queries import Queries
from kg_dist.store.graph import SPLITS


def test_a_pass_over_the_partitions_gives_what_a_set_does(graph):
    # An unseen entity's id lies beyond the graph's, and a repeated triple counts once.
    count, added = graph.entity_count + 1, np.array([[graph.entity_count, 0, 3], *graph.triple_part("train", 0)[:5]])
    facts = {tuple(triple) for part in (*graph.triple_parts(*SPLITS), added) for triple in part.tolist()}
    everything = np.array(list(itertools.product(range(count), range(3), range(count))))
    queries, known = Queries.both_sides(everything[:: count + 1], 3), KnownTriples(graph, added=added)
    expected = [
        (query, other)
        for query, (anchor, relation) in enumerate(zip(queries.anchors, queries.relation_ids, strict=True))
        for other in range(10, 50)
        if ((anchor, relation, other) if relation < 3 else (other, relation - 3, anchor)) in facts
    ]
    assert list(zip(*known.answers(queries, (10, 50)).pairs((10, 50)), strict=True)) == expected
    assert set(map(tuple, everything[known.contains(everything)].tolist())) == facts

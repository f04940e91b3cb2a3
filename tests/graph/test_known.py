"""The index of known triples, against a plain set of them."""

import itertools

import numpy as np
import pytest

from kg_dist.core import memory
from kg_dist.graph.known import KnownTriples
from kg_dist.graph.queries import Queries
from kg_dist.store.graph import SPLITS


@pytest.mark.parametrize("kept_bytes", [0, 2**30])
def test_a_pass_over_the_partitions_and_the_index_give_what_a_set_does(graph, monkeypatch, kept_bytes):
    monkeypatch.setattr(memory, "KEPT_BYTES", kept_bytes)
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
    for _ in range(3):
        assert list(zip(*known.answers(queries, (10, 50)).pairs((10, 50)), strict=True)) == expected
        assert set(map(tuple, everything[known.contains(everything)].tolist())) == facts


def test_a_small_graph_is_read_twice_at_most(graph, monkeypatch):
    reads, parts = [], graph.fact_parts
    monkeypatch.setattr(graph, "fact_parts", lambda *splits, true: reads.append(splits) or parts(*splits))
    known, triples = KnownTriples(graph), graph.triple_part("test", 0)
    assert all(known.contains(triples).all() for _ in range(5))
    assert len(reads) == 2

"""The graph index and its overlay, against plain sets and against an index that is built afresh."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kg_dist.graph import edges
from kg_dist.graph.index import GraphIndex
from kg_dist.graph.keys import unmirrored
from kg_dist.graph.queries import Queries
from kg_dist.rules.walks import Walker

# The last of the three relations is symmetric.
INVERSES, STORED, ALL = np.array([3, 4, 2, 0, 1, 2]), 6, 8
EVERYTHING = np.array(list(itertools.product(range(ALL), range(3), range(ALL))))


def triple_sets(entities):
    ends = st.integers(0, entities - 1)
    return st.sets(st.tuples(ends, st.integers(0, 2), ends), max_size=40)


def mirrored(triples):
    return triples | {triple[::-1] for triple in triples if triple[1] == 2}


def as_array(triples):
    return np.array(sorted(triples), np.int64).reshape(-1, 3)


def walked(index, anchor):
    paths, _ = Walker(index, 3, 10_000).walk(anchor)
    own = slice(paths.starts[-1])
    return [
        each.tolist() for each in (paths.codes, unmirrored(paths.keys[own]), paths.parents[own], paths.weights[own])
    ]


@given(triple_sets(STORED), triple_sets(ALL), triple_sets(ALL), st.sampled_from([1, 7, 2**20]))
def test_an_overlay_has_the_facts_and_paths_of_an_index_built_afresh(stored, added, removed, sorted_at_once):
    removed = (removed | set(sorted(stored)[::3])) - mirrored(added)
    left = (stored - mirrored(removed)) | added
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(edges, "SORTED_AT_ONCE", sorted_at_once)
        base = GraphIndex.of_triples(as_array(stored), STORED, INVERSES)
        # An overlay takes the place of the one before.
        changed = base.with_changes(EVERYTHING[:50], as_array(stored), ALL)
        changed = changed.with_changes(as_array(added), as_array(removed), ALL)
    afresh, facts = GraphIndex.of_triples(as_array(left), ALL, INVERSES), mirrored(left)
    assert set(map(tuple, EVERYTHING[changed.contains(EVERYTHING)].tolist())) == facts
    assert changed.contains(EVERYTHING[:9]).tolist() == [tuple(triple) in facts for triple in EVERYTHING[:9].tolist()]
    for ask_head in (False, True):
        queries = Queries.one_side(EVERYTHING, 3, ask_head)
        assert np.array_equal(changed.answers(queries).contains(queries.answers), changed.contains(EVERYTHING))
    heads, relations, tails = EVERYTHING.T
    assert np.array_equal(changed.relations(heads, tails).contains(relations), changed.contains(EVERYTHING))
    assert [walked(changed, anchor) for anchor in range(ALL)] == [walked(afresh, anchor) for anchor in range(ALL)]


def test_very_many_relations_do_not_overflow_the_sort():
    count = 2**20
    triples = np.random.default_rng(0).integers(0, [5000, count, 5000], (3000, 3))
    index = GraphIndex.of_triples(triples, 5000, np.roll(np.arange(2 * count), count))
    assert index.contains(triples).all() and index.edges.offsets[-1] == 6000

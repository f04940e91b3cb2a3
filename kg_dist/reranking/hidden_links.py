"""Some entities stand in for new ones. Their links are hidden, and the re-rankers learn to find them."""

import numpy as np
from numpy.typing import NDArray

from kg_dist.core.hashing import Purpose, derived_seed
from kg_dist.graph.facts import trained_entities
from kg_dist.graph.index import GraphIndex
from kg_dist.graph.keys import end_of, relation_of
from kg_dist.graph.queries import Ids, Queries
from kg_dist.store.graph import PreparedGraph

FEW_LINKS = 3
"""A new entity with more is answered like a trained one."""
_MOST_HIDDEN, _HIDDEN_FRACTION, _FEWEST_HIDDEN, _QUERIES_OF_EACH = 1500, 0.05, 100, 4


def stand_ins(graph: PreparedGraph, has_text: NDArray[np.bool_]) -> Ids:
    """has_text: [entities]. Ids are in random order, so the first are a sample."""
    eligible = np.flatnonzero(has_text if (trained := trained_entities(graph)) is None else has_text & trained)
    return eligible[
        : min(int(np.clip(_HIDDEN_FRACTION * len(eligible), _FEWEST_HIDDEN, _MOST_HIDDEN)), len(eligible) // 4)
    ]


def with_links_hidden(graph: GraphIndex, entities: Ids, seed: int) -> tuple[GraphIndex, Queries]:
    """Every second one keeps a few links. Also returns the queries for some of the others."""
    random, count = np.random.default_rng(derived_seed(seed, Purpose.TEXT)), len(graph.inverses) // 2
    hidden, asked = [np.empty((0, 3), np.int64)], [np.empty((0, 3), np.int64)]
    for number, entity in enumerate(entities.tolist()):
        keys = random.permutation(graph.row(entity))
        keys = keys[min(len(keys) - 1, number % 2 * random.integers(1, FEW_LINKS + 1)) :]
        hidden.append(np.column_stack([np.full(len(keys), entity), relation_of(keys), end_of(keys)]))
        asked.append(hidden[-1][:_QUERIES_OF_EACH])
    edges = np.concatenate(hidden)
    triples = np.where(edges[:, 1:2] < count, edges, edges[:, ::-1] - [0, count, 0])
    return graph.with_changes(triples[:0], triples, graph.entity_count), Queries(*np.concatenate(asked).T)

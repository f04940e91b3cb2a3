"""Finds the negatives that train gives as answers to their query."""

import numpy as np
from numpy.typing import NDArray

from kg_dist.evaluation.known import locate, matches
from kg_dist.sampling.negatives import Batch
from kg_dist.sampling.queries import Ids, Queries
from kg_dist.store.graph import PreparedGraph, join_triples


class TrueNegatives:
    """Holds all of train, in both directions. A batch's queries must come from train."""

    def __init__(self, graph: PreparedGraph) -> None:
        self._entity_count = graph.entity_count
        queries = Queries.both_sides(join_triples(list(graph.fact_parts("train"))), graph.relation_count)
        # Numbering the distinct questions first keeps the keys within 64 bits on any graph.
        self._questions, numbers = np.unique(self._question_keys(queries), return_inverse=True)
        self._keys = np.sort(numbers * self._entity_count + queries.answers)

    def among(self, batch: Batch) -> NDArray[np.bool_]:
        """[queries, 1 + n]: whether each query's own entity, and then each of its negatives, answers it in train."""
        first_keys = np.searchsorted(self._questions, self._question_keys(batch.queries)) * self._entity_count
        own = self._holds(first_keys + batch.queries.anchors)
        if batch.negatives.ndim == 2:
            return np.column_stack([own, self._holds(first_keys[:, None] + batch.negatives)])
        return np.column_stack([own, self._among_shared(first_keys, batch.negatives)])

    def _among_shared(self, first_keys: Ids, negatives: Ids) -> NDArray[np.bool_]:
        """Most questions have far fewer answers than there are negatives, so it is the answers that are looked up."""
        distinct, question_of = np.unique(first_keys, return_inverse=True)
        questions, found = matches(self._keys, distinct, distinct + self._entity_count - 1)
        drawn, column_of = np.unique(negatives, return_inverse=True)
        columns, is_drawn = locate(drawn, self._keys[found] - distinct[questions])
        is_true = np.zeros((len(distinct), len(drawn)), dtype=bool)
        is_true[questions[is_drawn], columns[is_drawn]] = True
        return is_true[:, column_of][question_of]

    def _holds(self, keys: Ids) -> NDArray[np.bool_]:
        return self._keys.take(np.searchsorted(self._keys, keys), mode="clip") == keys

    def _question_keys(self, queries: Queries) -> Ids:
        return queries.directed * self._entity_count + queries.anchors

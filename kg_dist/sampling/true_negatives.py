"""Finds the negatives that train gives as answers to their query."""

import numpy as np
from numpy.typing import NDArray

from kg_dist.evaluation.known import KnownAnswers, locate
from kg_dist.sampling.negatives import Batch
from kg_dist.sampling.queries import Ids, Queries
from kg_dist.store.graph import PreparedGraph, join_triples


class TrueNegatives:
    """Holds all of train, in both directions. A batch's queries must come from train."""

    def __init__(self, graph: PreparedGraph) -> None:
        self._entity_count = graph.entity_count
        queries = Queries.both_sides(join_triples(list(graph.fact_parts("train"))), graph.relation_count)
        self._known = KnownAnswers(graph, queries, graph.fact_parts("train"))

    def among(self, batch: Batch) -> NDArray[np.bool_]:
        """[queries, 1 + n]: whether each query's own entity, and then each of its negatives, answers it in train."""
        known = self._known.narrowed_to(batch.queries)
        own = known.contains(batch.queries.anchors)
        if batch.negatives.ndim == 2:
            return np.column_stack([own, known.contains(batch.negatives.T).T])
        return np.column_stack([own, self._among_shared(batch.queries, batch.negatives)])

    def _among_shared(self, queries: Queries, negatives: Ids) -> NDArray[np.bool_]:
        """Most questions have far fewer answers than there are negatives, so it is the answers that are looked up."""
        _, distinct, question_of = np.unique(
            queries.questions(self._entity_count), return_index=True, return_inverse=True
        )
        questions, answers = self._known.narrowed_to(queries.take(distinct)).pairs(slice(None))
        drawn, column_of = np.unique(negatives, return_inverse=True)
        columns, is_drawn = locate(drawn, answers)
        is_true = np.zeros((len(distinct), len(drawn)), dtype=bool)
        is_true[questions[is_drawn], columns[is_drawn]] = True
        return is_true[:, column_of][question_of]

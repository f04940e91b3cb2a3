"""Filtered negatives: finds the negatives that train gives as answers to their query."""

import numpy as np
from numpy.typing import NDArray

from kg_dist.graph.index import GraphIndex
from kg_dist.graph.search import find
from kg_dist.sampling.negatives import Corrupted


def known_among(drawn: Corrupted, train: GraphIndex) -> NDArray[np.bool_]:
    """[queries, 1 + n]: whether each query's own entity, and then each of its negatives, answers it in train."""
    known = train.answers(drawn.queries)
    own = known.contains(drawn.queries.anchors)
    if drawn.negatives.ndim == 2:
        return np.column_stack([own, known.contains(drawn.negatives.T).T])
    # Most queries have far fewer answers than there are shared negatives, so it is the answers that are looked up.
    _, distinct, row_of = np.unique(known.lists, return_index=True, return_inverse=True)
    rows, answers = known.take(distinct).pairs()
    negatives, column_of = np.unique(drawn.negatives, return_inverse=True)
    columns, is_drawn = find(negatives, answers)
    is_known = np.zeros((len(distinct), len(negatives)), dtype=bool)
    is_known[rows[is_drawn], columns[is_drawn]] = True
    return np.column_stack([own, is_known[:, column_of][row_of]])

"""The figures of each query's list, against values worked out by hand."""

from math import log2

import numpy as np
import pytest

from kg_dist.evaluation.lists import by_list


def test_two_lists_and_a_miss():
    """The first user's films stand at 1, 3 and 11, and the second's at 2."""
    triples = np.array([[0, 0, 5], [1, 0, 5], [0, 0, 6], [0, 0, 7]])
    ranks = np.column_stack([[2, 2, 1, 9, np.inf], np.full(5, np.nan)])
    found = by_list(ranks, ranks + 20, triples)
    first = (1 + 1 / log2(4)) / (1 + 1 / log2(3) + 1 / log2(4))
    assert list(found) == ["tail"] and set(found["tail"].pop("popularity").values()) == {0}
    assert found["tail"] == pytest.approx(
        {"queries": 3, "precision@10": 0.3 / 3, "recall@10": (2 / 3 + 1) / 3, "ndcg@10": (first + 1 / log2(3)) / 3}
    )

"""The CPU's passes over all candidates, against counting in float64."""

import numpy as np
import pytest
import torch
from helpers import build_scorer
from hypothesis import given
from hypothesis import strategies as st

from kg_dist.config import defaults
from kg_dist.config.parsing import build_config
from kg_dist.core.errors import UserError
from kg_dist.distributed import vectors
from kg_dist.distributed.group import Group
from kg_dist.distributed.table import ShardedTable
from kg_dist.graph.known import KnownAnswers
from kg_dist.graph.queries import Queries
from kg_dist.ops.catalogue import EAGER, cpu_kernels
from kg_dist.ranking.retrievers import product_scans
from kg_dist.ranking.retrievers.embedding import EmbeddingRanker


class Case:
    """Small whole numbers, so that scores are exact and many tie."""

    def __init__(self, entities, count, dim, kernels):
        random = self.random = np.random.default_rng([entities, count, dim])
        options = {"model.encoder": "plain", "model.dim": dim, "model.scale": 0.25}
        scorer = build_scorer(defaults.for_training(build_config(options), 9, 99), np.ones((2, 3), int), kernels)
        rows, relations = random.integers(-2, 3, (entities, dim)), random.integers(-2, 3, (4, dim))
        scorer.relations.data = torch.tensor(relations).float()
        self.ranker = EmbeddingRanker(scorer.eval(), ShardedTable(Group(), entities, torch.tensor(rows).float()))
        self.queries = Queries(*random.integers([[entities], [4], [entities]], size=(3, count)))
        self.scores = (rows[self.queries.anchors] * relations[self.queries.relation_ids]) @ rows.T / 4

    def known(self):
        """Also as [queries, entities]. Some queries have no list."""
        mask = self.random.random(self.scores.shape) < 0.2
        mask[::3] = False
        rows, columns = mask.nonzero()
        return KnownAnswers(rows << 32 | columns, np.where(mask.any(axis=1), np.arange(len(mask)), -1)), mask


@pytest.fixture(scope="module", autouse=True)
def small_pieces():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vectors, "BLOCK_BYTES", 4 * 1000)
        patch.setattr(product_scans, "_QUERIES_AT_ONCE", 128)
        yield


sizes = given(entities=st.integers(1, 330), count=st.integers(16, 200), dim=st.integers(1, 20), is_fused=st.booleans())


@sizes
def test_ranks(entities, count, dim, is_fused):
    case, shares = Case(entities, count, dim, cpu_kernels() if is_fused else EAGER), []
    (first, in_first), (second, in_second), answers = case.known(), case.known(), case.queries.answers
    allowed = case.random.random(entities) < 0.7
    allowed[answers] = True
    beats = (np.sign(case.scores - case.scores[np.arange(count), answers, None]) + 1) / 2
    beats *= allowed & (np.arange(entities) != answers[:, None])
    expected = [1 + (beats * ~mask).sum(axis=1) for mask in (in_first & False, in_first, in_second)]
    assert case.ranker._takes_scan(case.queries) == is_fused
    np.testing.assert_equal(case.ranker.ranks(case.queries, [first, second], allowed, shares.append), expected)
    assert shares == sorted(shares) and shares[-1] == pytest.approx(1)


@sizes
def test_leaders(entities, count, dim, is_fused):
    case = Case(entities, count, dim, cpu_kernels() if is_fused else EAGER)
    (known, is_out), preferred, k = case.known(), case.random.random(entities) < 0.3, min(7, entities)
    is_out[np.arange(count), case.queries.anchors] = True
    left = np.where(is_out, -np.inf, case.scores)
    ids, normalisers, lowest = case.ranker.top_candidates(case.queries, 7, known, preferred)
    for found, scores in zip(np.split(ids, 2, axis=1), (left, np.where(preferred, left, -np.inf)), strict=True):
        best = np.argsort(-scores, axis=1, kind="stable")[:, :k]
        expected = np.take_along_axis(scores, best, axis=1)
        np.testing.assert_equal(np.where(found < 0, -np.inf, np.take_along_axis(scores, found, axis=1)), expected)
        assert not is_fused or (found == np.where(expected > -np.inf, best, -1)).all()
    np.testing.assert_equal(lowest, case.scores.min(axis=1))
    np.testing.assert_allclose(normalisers, np.maximum(np.logaddexp.reduce(left, axis=1), lowest), atol=1e-5)


def test_equal_vectors_tie_wherever_they_stand():
    case = Case(301, 40, 19, cpu_kernels())
    case.ranker.vectors.rows[:] = torch.randn(19, generator=torch.Generator().manual_seed(0))
    assert set(case.ranker.ranks(case.queries, []).ravel()) == {151}


@pytest.mark.parametrize("broken", [torch.nan, torch.inf])
def test_a_score_that_is_not_finite_is_refused(broken):
    case = Case(301, 40, 5, cpu_kernels())
    case.ranker.vectors.rows[np.setdiff1d(np.arange(301), case.queries)[100]] = broken
    with pytest.raises(UserError, match="NaN or infinite"):
        case.ranker.ranks(case.queries, [])
    with pytest.raises(UserError, match="NaN or infinite"):
        case.ranker.top_candidates(case.queries, 3, case.known()[0], None)


def test_a_target_is_not_its_own_rival_when_it_is_encoded_with_other_rounding(monkeypatch):
    case = Case(301, 40, 19, cpu_kernels())
    rows = case.ranker.vectors.rows.normal_(generator=torch.Generator().manual_seed(0))
    expected = case.ranker.ranks(case.queries, [])
    monkeypatch.setattr(case.ranker.vectors, "lookup", lambda ids: (rows * (1 + 2e-7), ids))
    np.testing.assert_equal(case.ranker.ranks(case.queries, []), expected)

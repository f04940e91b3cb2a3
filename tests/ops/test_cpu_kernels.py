import platform

import numpy as np
import pytest
import torch
from helpers import run_script
from hypothesis import given
from hypothesis import strategies as st
from kernel_cases import assert_all, assert_equal_to_eager, config_of

from kg_dist.graph.blocks import compact
from kg_dist.ops.catalogue import cpu_kernels
from kg_dist.ops.checks import Problems
from kg_dist.ops.reference.row_update import RowOptimiser
from kg_dist.ops.reference.sampled_softmax import SoftmaxCandidates, sampled_softmax


def test_the_kernels_equal_their_formulas():
    assert_all(cpu_kernels())


@given(dim=st.integers(2, 70), negatives=st.integers(1, 70), own=st.booleans())
def test_any_width_and_number_of_negatives(dim, negatives, own):
    options = {"model.dim": dim, "router.components": 1, "train.negatives": negatives, "train.own_negative": own}
    assert_equal_to_eager(cpu_kernels(), options)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
def test_the_kernels_are_right_on_a_processor_without_avx(tmp_path):
    processor = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": ""}
    run_script("kernel_cases.py", "numba", **processor, NUMBA_OPT=1, NUMBA_CACHE_DIR=tmp_path)
    assert list(tmp_path.rglob("*.nbc"))


@pytest.mark.parametrize("name", cpu_kernels()._fields)
def test_the_number_of_threads_changes_no_bit(name):
    config, threads, results = config_of({"model.dim": 20, "train.negatives": 9}), torch.get_num_threads(), []
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            results.append(getattr(Problems(config, torch.device("cpu")), name)(getattr(cpu_kernels(), name)))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_bfloat16_products_change_the_loss_and_its_gradients_a_little(kernels):
    torch.manual_seed(0)
    ends = torch.randn(20, 16).requires_grad_(), torch.randn(50, 16).requires_grad_()
    candidates = SoftmaxCandidates(torch.arange(20), torch.arange(10, 30), torch.arange(25, 50), torch.ones(25), True)
    losses = (
        kernels.sampled_softmax(*ends, candidates._replace(precision=torch.bfloat16)),
        sampled_softmax(*ends, candidates),
    )
    for rough, exact in zip(*([loss, *torch.autograd.grad(loss, ends)] for loss in losses), strict=True):
        assert 0 < (rough - exact).norm() / exact.norm() < 0.02


@pytest.mark.parametrize("broken", [torch.nan, torch.inf, -torch.inf])
def test_higher_and_lower_scores_are_counted_and_a_score_that_is_not_finite_shows(kernels, broken):
    scores = torch.tensor([9.0, 9, *range(30)]).repeat(4, 1)
    scores[1, 0] = scores[2, 17] = broken
    counts = kernels.higher_minus_lower(scores, 2, torch.tensor([10, 10.5, 10, broken]))
    torch.testing.assert_close(counts, torch.tensor([19 - 10, 19 - 11, torch.nan, torch.nan]), equal_nan=True)


def test_l1_distances(kernels):
    found = kernels.l1_distances(torch.tensor([[1.0, -2]]), torch.tensor([[1.0, -2], [4, 2], [0, 0]]))
    assert found.tolist() == [[0, 7, 3]]


@pytest.mark.parametrize("position", [-2, 3])
def test_the_kernels_refuse_positions_outside_their_rows(position):
    rows, right, wrong = torch.ones(3, 2), torch.tensor([0]), torch.tensor([position])
    with pytest.raises(IndexError):
        cpu_kernels().update_rows(RowOptimiser(rows, None, False), wrong, rows[:1].clone(), 1.0)
    with pytest.raises(IndexError):
        cpu_kernels().sampled_softmax(rows[:1], rows, SoftmaxCandidates(right, wrong, right, torch.zeros(1), True))


@given(st.lists(st.integers(-1, 5) | st.integers(2**31 - 4, 2**31 - 1)))
def test_compacting_ids_equals_numpys_unique(ids):
    ids = np.array(ids, dtype=np.int64)
    np.testing.assert_equal(compact(ids), np.unique(ids, return_inverse=True))

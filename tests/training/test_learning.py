"""Losses and optimisers, against values worked out by hand."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from helpers import loss_of_one_query

from kg_dist.config.parsing import build_config
from kg_dist.ops.catalogue import EAGER
from kg_dist.ops.reference.row_update import RowOptimiser
from kg_dist.training.epochs import rate_factor


def loss_of(negatives, kernels=EAGER, **options):
    """Entity 0 asks for entity 1. Under DistMult the scores of the four entities are 1, 2, 0.5 and -1."""
    scorer_name = options.pop("scorer", "distmult")
    model = {
        "model.encoder": "plain",
        "model.dim": 1,
        "model.scorer": scorer_name,
        "model.scale": options.pop("scale", 1),
    }
    model["model.query_bias"] = options.pop("bias", False)
    is_known = options.pop("is_known", None)
    options["filtered_negatives"] = is_known is not None
    options["corruption"] = "unif" if isinstance(negatives[0], list) else "shared"
    config = build_config(model | {f"train.{key}": value for key, value in options.items()})
    columns = {"logq_corrections": torch.full(np.shape(negatives)[-1:], math.log(3))}
    columns["is_known"] = is_known and torch.tensor([is_known], dtype=torch.bool)
    return loss_of_one_query(config, [1.0, 2.0, 0.5, -1.0], negatives, kernels, **columns)


def softplus(score):
    return math.log(1 + math.exp(score))


@pytest.fixture(params=["shared", "per triple"])
def negatives(request):
    return [0, 1, 2, 3] if request.param == "shared" else [[0, 1, 2, 3]]


def test_softmax_masks_the_answer_counts_the_own_entity_once_and_corrects_the_drawn(negatives, kernels):
    total = math.exp(2) + math.exp(1) + 3 * (math.exp(0.5) + math.exp(-1))
    assert loss_of(negatives, kernels, loss="softmax", own_negative=True) == pytest.approx(math.log(total) - 2)


def test_softmax_without_the_own_entity(negatives, kernels):
    total = math.exp(2) + 3 * (math.exp(1) + math.exp(0.5) + math.exp(-1))
    assert loss_of(negatives, kernels, loss="softmax", own_negative=False) == pytest.approx(math.log(total) - 2)


@pytest.mark.parametrize(
    ("own_negative", "is_known", "others"),
    [
        (True, [0, 0, 1, 1, 0], math.exp(1) + 3 * math.exp(-1)),
        (False, [0, 0, 1, 1, 0], 3 * math.exp(1) + 3 * math.exp(-1)),
        (True, [1, 1, 1, 0, 1], 3 * math.exp(0.5)),
        (True, [1, 1, 1, 1, 1], 0),
    ],
)
def test_a_filtered_softmax_leaves_out_the_other_answers(negatives, kernels, own_negative, is_known, others):
    loss = loss_of(negatives, kernels, loss="softmax", own_negative=own_negative, is_known=is_known)
    assert loss == pytest.approx(math.log(math.exp(2) + others) - 2, rel=1e-5)


def test_the_other_losses_leave_out_the_other_answers_too(negatives):
    options = {"own_negative": False, "is_known": [0, 0, 1, 1, 0]}
    assert loss_of(negatives, loss="margin", margin=2, **options) == pytest.approx(1 / 4)
    assert loss_of(negatives, loss="bce", **options) == pytest.approx(softplus(-2) + (softplus(1) + softplus(-1)) / 4)


def test_the_query_bias_is_added_before_the_scale(negatives, kernels):
    # The query is 2 * (1 + 0.5).
    total = math.exp(6) + 3 * (math.exp(3) + math.exp(1.5) + math.exp(-3))
    loss = loss_of(negatives, kernels, loss="softmax", own_negative=False, scale=2, bias=True)
    assert loss == pytest.approx(math.log(total) - 6, rel=1e-5)


def test_bce(negatives):
    expected = softplus(-2) + (softplus(1) + softplus(0.5) + softplus(-1)) / 4
    assert loss_of(negatives, loss="bce", own_negative=False) == pytest.approx(expected)


def test_bce_shifts_distances_by_the_margin():
    # The distances from 1 + 1 are 0 to the answer and 1.5 to the negative.
    loss = loss_of([2], scorer="transe", loss="bce", margin=1, own_negative=False)
    assert loss == pytest.approx(softplus(-1) + softplus(1 - 1.5))


def test_margin(negatives):
    assert loss_of(negatives, loss="margin", margin=2, own_negative=False) == pytest.approx((1 + 0.5 + 0) / 4)


def test_row_sgd_moves_only_the_rows_given(kernels):
    rows = torch.ones(3, 2)
    kernels.update_rows(RowOptimiser(rows, None, False), torch.tensor([2]), torch.tensor([[1.0, -2.0]]), 0.5)
    assert rows.tolist() == [[1, 1], [1, 1], [0.5, 2]]


def test_only_a_row_longer_than_one_is_scaled_back(kernels):
    rows = torch.zeros(2, 2)
    kernels.update_rows(RowOptimiser(rows, None, True), torch.tensor([0, 1]), torch.tensor([[3, 4], [0.3, 0.4]]), 1.0)
    assert rows.flatten().tolist() == pytest.approx([-0.6, -0.8, -0.3, -0.4])


def test_row_rmsprop_starts_at_a_rows_first_gradient_adds_repeats_and_ignores_zeros(kernels):
    optimiser = RowOptimiser(torch.zeros(3, 2), torch.zeros(3), False)
    for positions, gradients in (([0, 1], [[1, 7], [0, 0]]), ([0], [[0, 0]]), ([0, 1, 0], [[4, 1], [2, -2], [6, 9]])):
        kernels.update_rows(optimiser, torch.tensor(positions), torch.tensor(gradients).float(), 0.1)
    second = 1 / math.sqrt(0.99 * 25 + 0.01 * 100)
    assert optimiser.rows.flatten().tolist() == pytest.approx([-0.02 - second, -0.14 - second, -0.1, 0.1, 0, 0])


def test_dropout_drops_its_share_keeps_the_mean_and_follows_the_seed(kernels):
    dropout = partial(kernels.gather_dropout, torch.ones(1001, 101), None, 0.3, 1.0)
    torch.manual_seed(0)
    first, second = dropout(), dropout()
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.7], rel=1e-4)
    assert (first == 0).float().mean().item() == pytest.approx(0.3, abs=0.005)
    assert ((first == 0) & (second == 0)).float().mean().item() == pytest.approx(0.3 * 0.3, abs=0.005)
    torch.manual_seed(0)
    assert torch.equal(dropout(), first)


def test_the_rate_holds_and_then_falls_to_zero():
    assert [rate_factor(progress, 0.5) for progress in (0, 0.5, 0.75, 1)] == [1, 1, 0.5, 0]
    assert rate_factor(0.99, 0) == 1

"""Losses and optimisers, against values worked out by hand."""

import math

import numpy as np
import pytest
import torch

from kg_dist.models.catalogue import build_scorer
from kg_dist.options import build_config
from kg_dist.training.objective import Objective, PlacedBatch
from kg_dist.training.optimisers import RowRmsProp, RowSgd, rate_factor


def loss_of(negatives, **options):
    """Entity 0 asks for entity 1. Under DistMult the scores of the four entities are 1, 2, 0.5 and -1."""
    scorer_name = options.pop("scorer", "distmult")
    model = {"model.encoder": "plain", "model.dim": 1, "model.scorer": scorer_name}
    config = build_config(model | {f"train.{key}": value for key, value in options.items()})
    scorer = build_scorer(config, np.array([[1, 1, 1]]))
    scorer.relations.data.fill_(1)
    batch = PlacedBatch(torch.tensor([0]), torch.tensor([0]), torch.tensor([1]), torch.tensor(negatives))
    vectors = torch.tensor([[1.0], [2.0], [0.5], [-1.0]])
    return Objective(config, scorer, log_correction=math.log(3))(vectors, batch).item()


def softplus(score):
    return math.log(1 + math.exp(score))


@pytest.fixture(params=["shared", "per triple"])
def negatives(request):
    return [0, 1, 2, 3] if request.param == "shared" else [[0, 1, 2, 3]]


def test_softmax_masks_the_answer_counts_the_own_entity_once_and_corrects_the_drawn(negatives):
    total = math.exp(2) + math.exp(1) + 3 * (math.exp(0.5) + math.exp(-1))
    assert loss_of(negatives, loss="softmax", own_negative=True) == pytest.approx(math.log(total) - 2)


def test_softmax_without_the_own_entity(negatives):
    total = math.exp(2) + 3 * (math.exp(1) + math.exp(0.5) + math.exp(-1))
    assert loss_of(negatives, loss="softmax", own_negative=False) == pytest.approx(math.log(total) - 2)


def test_bce(negatives):
    expected = softplus(-2) + (softplus(1) + softplus(0.5) + softplus(-1)) / 4
    assert loss_of(negatives, loss="bce", own_negative=False) == pytest.approx(expected)


def test_bce_shifts_distances_by_the_margin():
    # The distances from 1 + 1 are 0 to the answer and 1.5 to the negative.
    loss = loss_of([2], scorer="transe", loss="bce", margin=1, own_negative=False)
    assert loss == pytest.approx(softplus(-1) + softplus(1 - 1.5))


def test_margin(negatives):
    assert loss_of(negatives, loss="margin", margin=2, own_negative=False) == pytest.approx((1 + 0.5 + 0) / 4)


def test_row_sgd_moves_only_the_rows_given():
    rows = torch.ones(3, 2)
    RowSgd(rows).step(torch.tensor([2]), torch.tensor([[1.0, -2.0]]), rate=0.5)
    assert rows.tolist() == [[1, 1], [1, 1], [0.5, 2]]


def test_row_rmsprop_starts_at_a_rows_first_gradient_and_ignores_zero_ones():
    rows = torch.zeros(3, 2)
    optimiser = RowRmsProp(rows)
    optimiser.step(torch.tensor([0, 1]), torch.tensor([[1.0, 7.0], [0.0, 0.0]]), rate=0.1)
    optimiser.step(torch.tensor([0]), torch.zeros(1, 2), rate=0.1)
    optimiser.step(torch.tensor([0, 1]), torch.tensor([[10.0, 10.0], [2.0, -2.0]]), rate=0.1)
    second = 1 / math.sqrt(0.99 * 25 + 0.01 * 100)
    assert rows.flatten().tolist() == pytest.approx([-0.02 - second, -0.14 - second, -0.1, 0.1, 0, 0])


def test_the_rate_holds_and_then_falls_to_zero():
    assert [rate_factor(progress, 0.5) for progress in (0, 0.5, 0.75, 1)] == [1, 1, 0.5, 0]
    assert rate_factor(0.99, 0) == 1

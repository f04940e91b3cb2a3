"""The logistic model of `discover` and `audit`, on data drawn from known weights."""

import numpy as np
import pytest

from kg_dist.evaluation.logistic import LogisticModel


@pytest.mark.parametrize("seen", [1, 0.3])
def test_it_finds_the_weights_that_made_the_data(seen):
    random, offsets = np.random.default_rng(0), np.array([-1.0, 0, 1])
    features, relations = random.normal(size=(60_000, 2)), random.integers(3, size=60_000)
    is_true = random.random(60_000) < 1 / (1 + np.exp(-(features @ [2, -1] + 0.5 + offsets[relations])))
    found = LogisticModel(np.zeros(3), np.zeros(4)).fitted(
        features, relations, is_true & (random.random(60_000) < seen), seen
    )
    assert [*found.weights[:2], *(found.weights[2] + found.offsets[:3])] == pytest.approx(
        [2, -1, -0.5, 0.5, 1.5], abs=0.15
    )
    assert found.offsets[3] == 0


def test_without_examples_it_stays_as_it_was():
    prior = LogisticModel(np.array([1.0, 2]), np.array([3.0]))
    np.testing.assert_equal(prior.fitted(np.empty((0, 1)), np.empty(0, int), np.empty(0, bool)), prior)

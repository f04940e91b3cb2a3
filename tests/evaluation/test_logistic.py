"""The logistic model of the probability and of an audit, on data drawn from known weights."""

import numpy as np
import pytest

from kg_dist.evaluation.logistic import Examples, fit_logistic


def drawn(slopes, offsets, count=30_000):
    random = np.random.default_rng(0)
    features, relations = random.normal(size=(count, 2)), random.integers(len(offsets), size=count)
    logits = (features * np.array(slopes)[relations]).sum(axis=1) + np.array(offsets)[relations]
    return features, relations, random.random(count) < 1 / (1 + np.exp(-logits)), random.random(count)


@pytest.mark.parametrize("seen", [1, 0.4])
def test_it_finds_the_weights_that_made_the_data_though_only_some_true_examples_are_labelled(seen):
    features, relations, is_true, draws = drawn([[2, -1]] * 3, [-0.5, 0.5, 1.5])
    found = fit_logistic(Examples(features, relations, is_true & (draws < seen), seen), 4, np.zeros(3))
    assert found.weights[:3] == pytest.approx(np.array([[2, -1, -0.5], [2, -1, 0.5], [2, -1, 1.5]]), abs=0.25)
    assert found.weights[3] == pytest.approx(found.weights[:3].mean(axis=0), abs=0.15)


def test_each_relation_may_have_slopes_of_its_own():
    found = fit_logistic(Examples(*drawn([[2, 0], [1, -1]], [0, 0])[:3]), 2, np.zeros(3), slope_spread=1)
    assert found.weights[:2] == pytest.approx(np.array([[2, 0, 0], [1, -1, 0]]), abs=0.1)


def test_an_example_may_stand_for_several():
    features, relations, is_true, _ = drawn([[2, -1]], [0.5], 200)
    counted = fit_logistic(Examples(features, relations, is_true, counts=np.full(200, 3.0)), 1, np.zeros(3))
    repeated = fit_logistic(
        Examples(*(each.repeat(3, axis=0) for each in (features, relations, is_true))), 1, np.zeros(3)
    )
    assert counted.weights == pytest.approx(repeated.weights, abs=1e-3)


def test_without_examples_the_prior_stays():
    found = fit_logistic(Examples(np.empty((0, 1)), np.empty(0, int), np.empty(0, bool)), 2, np.array([1.0, 2]))
    assert found.weights.tolist() == [[1, 2]] * 3

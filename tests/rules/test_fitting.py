"""The re-ranker learns what is there to learn, and is passed over where there is nothing."""

import numpy as np
import pytest
import torch

from kg_dist.ranking.reranker import FOLDS, Reranker
from kg_dist.reranking import fitting
from kg_dist.reranking.fitting import Examples, fit_best
from kg_dist.store.migrations import unnamed_reranker_inputs

LOG_PROBABILITY = 32
NAMES = unnamed_reranker_inputs(42)[: LOG_PROBABILITY + 3]


def examples(count, true_logits):
    """Answers drawn from the softmax of `true_logits(inputs, relation ids)`."""
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(count, 12, LOG_PROBABILITY + 3, generator=generator).half()
    relations, positions = torch.arange(count) // FOLDS % 2, torch.arange(count)
    answers = true_logits(inputs.float(), relations[:, None]).softmax(1).multinomial(1, generator=generator)
    return Examples(inputs, positions, relations, answers[:, 0], torch.arange(12) != answers, positions % FOLDS)


@pytest.mark.parametrize(
    ("count", "true_logits", "method"),
    [
        (10, lambda x, r: 5 * x[..., 0], "embedding"),
        (400, lambda x, r: 9 * x[..., LOG_PROBABILITY], "embedding"),
        (100, lambda x, r: 9 * x[..., 0], "strongest rules"),
        (400, lambda x, r: 3 * x[..., 9] + x[..., LOG_PROBABILITY], "linear"),
        (1600, lambda x, r: 3 * x[..., 9] * (2 * r - 1), "network"),
    ],
)
def test_held_out_folds_choose_the_simplest_method_that_explains_the_answers(count, true_logits, method):
    with torch.no_grad():
        assert fit_best(examples(count, true_logits), NAMES, 2, 0, may_be_network=True).method == method


def test_the_linear_method_finds_the_weights_that_made_the_answers():
    fit = fit_best(examples(4000, lambda x, r: 2 * x[..., 9] - x[..., 4]), NAMES, 2, 0, may_be_network=False)
    expected = torch.zeros(LOG_PROBABILITY + 3).index_put((torch.tensor([9, 4]),), torch.tensor([2.0, -1.0]))
    torch.testing.assert_close(fit.ensemble.linear[0].mean(dim=1) / fit.ensemble.spreads, expected, atol=0.1, rtol=0)


def test_a_member_learns_nothing_from_its_own_fold():
    given = examples(1600, lambda x, r: 3 * x[..., 4])
    moved = given.answers.where(given.folds != 0, given.inputs[..., 7].argmax(dim=1))
    misled = given._replace(answers=moved, is_wrong=torch.arange(12) != moved[:, None])
    *_, (_, network, rows) = fitting._candidates(misled, NAMES, fitting.Recipe(), np.zeros(2, np.int64), 0, True)
    reranker = Reranker.from_tensors(Reranker(NAMES, [network], np.zeros(2, np.int64), rows).tensors())
    inputs = given.inputs.float()
    raised = inputs + torch.eye(inputs.shape[2])[7]
    gains = (
        reranker.logits(raised, given.relation_ids.numpy()) - reranker.logits(inputs, given.relation_ids.numpy())
    ).mean(dim=(1, 2))
    assert gains[0].abs() < gains[1:].min() / 4


def test_sampled_negatives_estimate_the_sum_of_all():
    generator = torch.Generator().manual_seed(0)
    likely, values = torch.rand(2, 100, generator=generator)
    likely[:10] = 0
    columns, corrections = fitting._sample_negatives(likely.expand(20_000, -1), generator)
    assert (values[columns] * corrections.exp()).sum(dim=1).mean().item() == pytest.approx(
        values[10:].sum().item(), rel=0.01
    )

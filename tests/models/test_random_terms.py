import numpy as np
import torch
from helpers import build_scorer

from kg_dist.config.parsing import build_config
from kg_dist.models.scorer import Scorer


def test_terms_that_draw_get_the_same_numbers_in_the_backward_pass():
    scorer = build_scorer(build_config({"model.dim": 8}), np.ones((1, 3), np.int64))
    scorer.terms = lambda queries, candidates: queries * candidates * torch.rand(8)
    queries = torch.ones(2, 8, requires_grad=True)
    scores = Scorer.compare_all(scorer, queries, torch.ones(3, 8))
    scores.sum().backward()
    # The scores are linear in queries of ones, so each query's add up to its gradient's sum.
    torch.testing.assert_close(queries.grad.sum(dim=1), scores.detach().sum(dim=1))

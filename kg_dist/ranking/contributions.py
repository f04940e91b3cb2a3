"""What each feature adds to a candidate's logit in the re-ranker, beside an average candidate of its shortlist.

These are integrated gradients (Sundararajan, Taly and Yan 2017), so they add up to the difference between the two
logits. Under a linear re-ranker, each is the feature's weight times its difference from the average.
"""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from kg_dist.graph.queries import Ids, Queries
from kg_dist.ranking.reranker import Reranker
from kg_dist.ranking.tiers import SecondStage

_STEPS = 256


def feature_contributions(stage: SecondStage, query: Queries) -> dict[str, float] | None:
    """query: one, with its answer. Returns None if the re-ranker does not place that answer."""
    assert stage.reranker is not None
    (shortlist,) = stage.shortlists(query)
    ranked = np.where(shortlist.is_listed & ~shortlist.is_implied, shortlist.candidates, -1)
    return contributions_among(stage.reranker, query, ranked[0], shortlist.inputs[0])


def contributions_among(reranker: Reranker, query: Queries, candidates: Ids, inputs: Tensor) -> dict[str, float] | None:
    """candidates: [n], with -1 for none; inputs: [n, inputs]."""
    if not len(columns := np.flatnonzero(candidates == query.answers[0])):
        return None
    average = inputs[torch.from_numpy(candidates >= 0)].mean(dim=0)
    difference = inputs[columns[0]] - average
    with torch.enable_grad():
        on_the_way = (average + (torch.arange(_STEPS)[:, None] + 0.5) / _STEPS * difference).requires_grad_()
        logits = reranker.logits(on_the_way[None], query.relation_ids)
        (gradients,) = torch.autograd.grad(logits.mean(), on_the_way)
    found: dict[str, float] = defaultdict(float)
    for name, value in zip(reranker.names, (gradients.sum(dim=0) * difference).tolist(), strict=True):
        found[name.partition(":")[0]] += value
    return found

"""What each feature adds to a candidate's logit in the re-ranker, beside an average candidate of its shortlist.

These are integrated gradients (Sundararajan, Taly and Yan 2017), so they add up to the difference between the two
logits. Under a linear re-ranker, each is the feature's weight times its difference from the average.
"""

from collections import defaultdict

import numpy as np
import torch

from kg_dist.graph.queries import Queries
from kg_dist.ranking.tiers import SecondStage

_STEPS = 256


def feature_contributions(stage: SecondStage, query: Queries) -> dict[str, float] | None:
    """query: one, with its answer. Returns None if the re-ranker does not place that answer."""
    assert stage.reranker is not None
    (shortlist,) = stage.shortlists(query)
    is_ranked = shortlist.is_listed[0] & ~shortlist.is_implied[0]
    columns = np.flatnonzero(is_ranked & (shortlist.candidates[0] == query.answers[0]))
    if not len(columns):
        return None
    average = shortlist.inputs[0, torch.from_numpy(is_ranked)].mean(dim=0)
    difference = shortlist.inputs[0, columns[0]] - average
    with torch.enable_grad():
        on_the_way = (average + (torch.arange(_STEPS)[:, None] + 0.5) / _STEPS * difference).requires_grad_()
        logits = stage.reranker.logits(on_the_way[None], query.relation_ids)
        (gradients,) = torch.autograd.grad(logits.mean(), on_the_way)
    found: dict[str, float] = defaultdict(float)
    for name, value in zip(stage.input_names, (gradients.sum(dim=0) * difference).tolist(), strict=True):
        found[name.partition(":")[0]] += value
    return found

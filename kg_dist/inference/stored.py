"""A stored model's scorer, ready to use."""

from kg_dist.models.catalogue import build_scorer
from kg_dist.models.scorer import Scorer
from kg_dist.store.model import StoredModel


def load_scorer(stored: StoredModel) -> Scorer:
    scorer = build_scorer(stored.config, stored.graph.relation_counts())
    scorer.load_state_dict(stored.scorer_state())
    return scorer.eval().requires_grad_(False)

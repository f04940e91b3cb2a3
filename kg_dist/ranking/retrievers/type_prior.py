"""The first stage for entities that have no vectors: their type compatibility, whatever the anchor is."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from kg_dist.distributed.group import Group
from kg_dist.graph.queries import Ids, Queries
from kg_dist.ranking.features.rule_features import RuleFeatures, log_expected_answers
from kg_dist.ranking.retrievers.base import FirstStage, Tile

_SCORES_AT_ONCE = 2**22


class TypePrior(FirstStage):
    def __init__(self, rule_features: RuleFeatures, most_candidates: int | None = None) -> None:
        """most_candidates: only so many of the first entities lead a shortlist, which is enough to fit a re-ranker."""
        count = rule_features.graph.entity_count
        super().__init__(min(count, most_candidates or count), len(rule_features.graph.inverses) // 2, Group())
        self._rule_features = rule_features

    def score_candidates(self, queries: Queries, candidates: Ids) -> Tensor:
        scores = torch.empty(candidates.shape)
        for relation_id in np.unique(queries.relation_ids).tolist():
            these = queries.relation_ids == relation_id
            scores[these] = self._scores(candidates[these].ravel(), relation_id).view(-1, candidates.shape[1])
        return scores

    def tiles(self, queries: Queries) -> Iterator[Tile]:
        at_once = max(1, _SCORES_AT_ONCE // self.count)
        for relation_id in np.unique(queries.relation_ids).tolist():
            asking = np.flatnonzero(queries.relation_ids == relation_id)
            scores = self._scores(np.arange(self.count), relation_id)
            for these in np.split(asking, range(at_once, len(asking), at_once)):
                yield Tile(these, 0, scores.repeat(len(these), 1))

    def _scores(self, entities: Ids, relation_id: int) -> Tensor:
        opposite = int(self._rule_features.graph.inverses[relation_id])
        return torch.from_numpy(log_expected_answers(*self._rule_features.as_anchors(entities, opposite))).float()

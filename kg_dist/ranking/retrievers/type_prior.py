"""The first stage for entities that have no vectors: their type compatibility, whatever the anchor is.

It takes the place of a scorer and its vectors, so that it is ranked by the same code. An entity's vector is its id, and
a relation id projects that to its score.
"""

from collections.abc import Callable, Iterator
from typing import cast

import numpy as np
import torch
from torch import Tensor

from kg_dist.distributed.group import Group
from kg_dist.distributed.vectors import Vectors
from kg_dist.models.scorer import Scorer, Scores
from kg_dist.ops.catalogue import EAGER
from kg_dist.ranking.features.rule_features import RuleFeatures, log_expected_answers
from kg_dist.ranking.retrievers.embedding import EmbeddingRanker


def type_prior(rule_features: RuleFeatures, most_candidates: int | None = None) -> EmbeddingRanker:
    """most_candidates: only so many of the first entities lead a shortlist. That is enough to fit a re-ranker on."""
    count = rule_features.graph.entity_count
    return EmbeddingRanker(cast(Scorer, _Prior(rule_features)), _Ids(Group(), min(count, most_candidates or count), 1))


class _Ids(Vectors):
    def take(self, ids: Tensor) -> Tensor:
        return ids.int()[:, None]

    def blocks(self) -> Iterator[tuple[int, Tensor]]:
        return ((first, self.take(torch.arange(first, stop))) for first, stop in self.block_ranges())


class _Prior:
    kernels, width = EAGER, 1

    def __init__(self, rule_features: RuleFeatures) -> None:
        self._rule_features, self.relation_count = rule_features, len(rule_features.graph.inverses) // 2

    def __call__(self, anchors: Tensor, relation_ids: Tensor, vectors: Tensor, listed: Tensor) -> Scores:
        scores = torch.empty(listed.shape)
        for relation_id in relation_ids.unique().tolist():
            these = relation_ids == relation_id
            scores[these] = self.projection(relation_id)(vectors[listed[these].flatten()]).view(-1, listed.shape[1])
        return Scores(scores, None, 0.0)

    def whole_triples(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        own = torch.arange(len(heads))[:, None]
        sides = self(heads, relations, tails, own), self(tails, relations + self.relation_count, heads, own)
        return (sides[0].listed + sides[1].listed)[:, 0] / 2

    def projection_ids(self, relation_ids: Tensor) -> Tensor:
        return relation_ids

    def projection(self, relation_id: int) -> Callable[[Tensor], Tensor]:
        opposite = int(self._rule_features.graph.inverses[relation_id])

        def project(ids: Tensor) -> Tensor:
            scores = log_expected_answers(*self._rule_features.as_anchors(ids[:, 0].long().numpy(), opposite))
            return torch.from_numpy(scores.astype(np.float32))[:, None]

        return project

    def queries(self, anchors: Tensor, relation_ids: Tensor) -> Tensor:
        return anchors

    def compare_all(self, queries: Tensor, candidates: Tensor) -> Tensor:
        return candidates.T.repeat(len(queries), 1)

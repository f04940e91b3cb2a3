"""What a second stage is made of. A new retriever or feature group is added here, and named nowhere else."""

from kg_dist.graph.scope import EvaluationScope
from kg_dist.graph.twins import Twins
from kg_dist.ranking.features.base import FeatureGroup, FirstStageFeatures
from kg_dist.ranking.features.rule_features import RuleFeatures
from kg_dist.ranking.features.rule_inputs import GraphLogarithms, GraphValues
from kg_dist.ranking.features.vectors import VectorFeatures
from kg_dist.ranking.reranker import Reranker
from kg_dist.ranking.retrievers.base import FirstStage
from kg_dist.ranking.retrievers.embedding import EmbeddingRanker
from kg_dist.ranking.tiers import SecondStage


def second_stage(
    first: FirstStage,
    rule_features: RuleFeatures,
    reranker: Reranker | None,
    twins: Twins,
    scope: EvaluationScope | None = None,
) -> SecondStage:
    of_vectors = [VectorFeatures(first)] if isinstance(first, EmbeddingRanker) else []
    groups: list[FeatureGroup] = [GraphLogarithms(), FirstStageFeatures(), *of_vectors, GraphValues()]
    return SecondStage(first, rule_features, groups, reranker, scope, twins, retrievers=())

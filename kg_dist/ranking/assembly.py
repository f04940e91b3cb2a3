"""What a second stage is made of. A new retriever or feature group is added here, and named nowhere else."""

from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from kg_dist.text.evidence import TextEvidence


def second_stage(
    first: FirstStage | None,
    rule_features: RuleFeatures,
    reranker: Reranker | None,
    twins: Twins | None,
    scope: EvaluationScope | None = None,
    text: "TextEvidence | None" = None,
) -> SecondStage:
    """first: None for anchors without links, whose shortlists the text leads."""
    of_vectors = [VectorFeatures(first)] if isinstance(first, EmbeddingRanker) else []
    groups: list[FeatureGroup] = [GraphLogarithms(), FirstStageFeatures(), *of_vectors, GraphValues()]
    if text is None:
        assert first is not None
        return SecondStage(first, rule_features, groups, reranker, scope, twins)
    from kg_dist.ranking.features.numbers import NumberFeatures
    from kg_dist.ranking.features.spelling import SpellingFeatures
    from kg_dist.ranking.features.text import TextFeatures
    from kg_dist.ranking.retrievers.text import TextRanker

    by_text = TextRanker(text)
    optional: list[FeatureGroup] = [TextFeatures(by_text), SpellingFeatures(text)]
    # An inherited re-ranker may ask for numbers that this graph lacks.
    optional += [NumberFeatures(text)] if text.attributes or reranker else []
    is_used = reranker is None or TextFeatures.names[0] in reranker.names
    retrievers = [by_text] if first and is_used else []
    return SecondStage(first or by_text, rule_features, groups, reranker, scope, twins, retrievers, optional)

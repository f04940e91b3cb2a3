"""A stored model, ready to use. It never changes: one with other facts is a subclass, in `changes/`."""

import logging
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kg_dist.config.schema import Config
from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath
from kg_dist.distributed.vectors import Vectors
from kg_dist.evaluation.evaluator import Evaluator
from kg_dist.graph.blocks import Block
from kg_dist.graph.events import Events
from kg_dist.graph.extended import Types
from kg_dist.graph.facts import TRAIN, Splits
from kg_dist.graph.index import GraphIndex, IndexUnion
from kg_dist.graph.model_index import Facts
from kg_dist.graph.queries import Ids
from kg_dist.graph.scope import EvaluationScope
from kg_dist.inference.labels import Labels
from kg_dist.inference.neighbours import Links, block_of, stored_links
from kg_dist.inference.parts import ModelParts
from kg_dist.models.link_model import LinkModel
from kg_dist.ops.catalogue import EAGER, Kernels
from kg_dist.probability.model import Context, Probability
from kg_dist.ranking.predictor import Predictor, Unlinked
from kg_dist.ranking.retrievers.embedding import EmbeddingRanker
from kg_dist.ranking.top import ignore_progress
from kg_dist.store.graph import SPLITS, PreparedGraph, Triples
from kg_dist.store.model import (
    EARLIER_TRAIN,
    PRIOR_RERANKER,
    PROBABILITY,
    RERANKER,
    RULES_CALIBRATION,
    THRESHOLDS,
    UNLINKED_RERANKER,
    StoredModel,
)

if TYPE_CHECKING:
    from kg_dist.forecasting.forecaster import Forecaster, ForecastRanker
    from kg_dist.forecasting.timeline import Timeline
    from kg_dist.ranking.features.rule_features import RuleFeatures
    from kg_dist.text.evidence import TextEvidence

log = logging.getLogger(__name__)


class LoadedModel:
    """As it was trained, without its stored updates."""

    has_vectors = True
    time: float | None = None
    """What it forecasts from. Only a `ModelAsOf` has one."""

    def __init__(self, source: AnyPath | StoredModel | ModelParts) -> None:
        if not isinstance(source, ModelParts):
            source = ModelParts(source if isinstance(source, StoredModel) else StoredModel(source))
        self.parts, self.stored, self.config, self.graph = source, source.stored, source.config, source.graph
        self._predictors: dict[bool, Predictor] = {}

    @property
    def link_model(self) -> LinkModel:
        return self.parts.link_model

    @property
    def relations(self) -> Labels:
        return self.parts.relations

    @cached_property
    def entities(self) -> Labels:
        return self.parts.entities

    @cached_property
    def types(self) -> Types:
        return self.graph.entity_types

    @cached_property
    def facts(self) -> Facts:
        return self.parts.index.facts

    @cached_property
    def fact_count(self) -> int:
        return sum(map(self.graph.triple_count, SPLITS))

    @cached_property
    def graph_in_use(self) -> PreparedGraph:
        """The same facts, split by split."""
        return self.graph

    @cached_property
    def known(self) -> IndexUnion:
        return IndexUnion(self.facts.on_paths, self.facts.off_paths, self.facts.test)

    @cached_property
    def given(self) -> IndexUnion:
        """The known triples without a test split of the user's own."""
        return IndexUnion(self.facts.on_paths, self.facts.off_paths)

    @cached_property
    def false(self) -> IndexUnion:
        return IndexUnion(self.facts.false, self.facts.false_test)

    @cached_property
    def embedded(self) -> NDArray[np.bool_] | None:
        """[entities]: whether each has a vector that means something. None if all have."""
        return self.parts.index.trained

    @cached_property
    def trained(self) -> NDArray[np.bool_] | None:
        """[entities]: whether the model knows enough about each to answer, from links or a text. None if of all."""
        if self.embedded is None or self.unlinked is None:
            return self.embedded
        return None if (trained := self.embedded | self.unlinked).all() else trained

    @cached_property
    def texts(self) -> pl.DataFrame:
        return self.parts.texts

    @cached_property
    def text(self) -> "TextEvidence | None":
        return self.parts.text if self.has_vectors else None

    @property
    def answers_from_text(self) -> bool:
        return self.has_vectors and self.stored.has_part(UNLINKED_RERANKER)

    @cached_property
    def unlinked(self) -> NDArray[np.bool_] | None:
        """[entities]: whether each is answered from its text, as training never saw it. None if none is."""
        if self.embedded is None or not self.answers_from_text or self.text is None:
            return None
        return self.text.has_text & ~self.embedded

    @cached_property
    def trained_relations(self) -> NDArray[np.bool_]:
        return self.graph.relation_counts()[:, 0] > 0

    def is_trained(self, triples: Triples) -> NDArray[np.bool_]:
        """Whether the model has learnt anything about all three parts of each."""
        is_trained = self.trained_relations[triples[:, 1]]
        return is_trained if self.trained is None else is_trained & self.trained[triples[:, ::2]].all(axis=1)

    @cached_property
    def vectors(self) -> Vectors:
        self._require_vectors()
        return self.parts.vectors

    @cached_property
    def rows(self) -> Vectors:
        return self.parts.rows

    @property
    def changed_vectors(self) -> Ids:
        """The entities whose vectors are not the stored ones."""
        return np.empty(0, np.int64)

    def require_neighbours(self, purpose: str) -> None:
        self._require_vectors()
        if not (encoder := self.link_model.encoder).uses_neighbours:
            raise UserError(
                f"The {encoder.name} encoder uses no neighbours, so it cannot {purpose}. "
                "Train with model.encoder=router."
            )

    def sampled_neighbours(self, entity: int) -> Links:
        """Those that made its vector."""
        return stored_links(self.graph, np.array([entity]))[entity].take(slice(self.config.router.neighbours))

    def block(self, entities: Sequence[int], lists: Sequence[Links]) -> Block:
        return block_of(entities, lists, self.config.router.neighbours, self.graph.relation_count)

    @property
    def has_rules(self) -> bool:
        return self.config.rules.enabled

    @cached_property
    def rule_features(self) -> "RuleFeatures":
        if not self.has_rules:
            raise UserError("This model has no rules. Repeat its run's command with rules.enabled=true to add them.")
        from kg_dist.ranking.features.rule_features import RuleFeatures

        return RuleFeatures(self.facts.on_paths, self.parts.rules, self.config.rules)

    @cached_property
    def type_statistics(self) -> "RuleFeatures":
        """Says which queries lack answers. A model without rules works it out when it is asked."""
        if self.has_rules:
            return self.rule_features
        from kg_dist.probability.candidates import type_statistics

        return type_statistics(self.parts.index.facts.on_paths).on(self.facts.on_paths)

    @property
    def has_events(self) -> bool:
        return self.has_vectors and bool(self.graph.events)

    @property
    def can_forecast(self) -> bool:
        return self.has_events and self.has_rules

    @cached_property
    def events(self) -> Events:
        return self.parts.events

    @cached_property
    def timeline(self) -> "Timeline":
        return self.timeline_of(self.events)

    def timeline_of(self, events: Events) -> "Timeline":
        from kg_dist.forecasting.timeline import Timeline

        half_lives = self.parts.forecast_model.scales.half_lives if self.can_forecast else None
        return Timeline.of(events.with_mirrors(self.graph), self.relations.count, half_lives)

    @cached_property
    def forecaster(self) -> "Forecaster":
        return self.forecaster_on(self.timeline)

    def forecaster_on(self, timeline: "Timeline") -> "Forecaster":
        """Its embedding and paths are as they were trained, whatever has changed since."""
        base, scope = LoadedModel(self.parts), EvaluationScope(self.graph, self.config.eval)
        rules = base.rule_features.on(self.parts.training_paths)
        return self.parts.forecast_model.forecaster(base.embedding(), rules, scope, timeline, self.entities.count)

    @cached_property
    def forecasts(self) -> "ForecastRanker | None":
        return None

    def described_probability(self) -> dict[str, Any] | None:
        """As in `metrics.json`."""
        if self.can_forecast:
            return self.parts.forecast_model.described_probability(self.graph)
        return self.probability.described() if self.probability else None

    def embedding(self, kernels: Kernels = EAGER) -> EmbeddingRanker:
        scorer = (self.link_model if kernels is EAGER else self.parts.link_model_with(kernels)).scorer
        if self.parts.vector_index is None:
            return EmbeddingRanker(scorer, self.vectors)
        from kg_dist.ranking.retrievers.indexed import IndexedRanker

        return IndexedRanker(scorer, self.vectors, self.parts.vector_index, self.changed_vectors)

    def predictor(self, kernels: Kernels = EAGER) -> Predictor:
        if (is_eager := kernels is EAGER) not in self._predictors:
            self._predictors[is_eager] = self._predictor(kernels)
        return self._predictors[is_eager]

    def predictor_on(self, splits: Splits | None, kernels: Kernels = EAGER) -> Predictor:
        """With paths through those splits. None stands for all that it answers with."""
        if splits is None or splits == self.stored.path_splits or not self.has_rules or not self.has_vectors:
            return self.predictor(kernels)
        return self.predictor(kernels).on(self.paths_through(splits))

    def paths_through(self, splits: Splits) -> GraphIndex:
        return GraphIndex.built(self.graph, splits)

    def as_trained(self) -> "LoadedModel":
        """Its paths and reasons go through train alone. It must not be one that forecasts."""
        model = LoadedModel(self.parts)
        if stage := model.predictor_on(TRAIN).second:
            model = LoadedModel(self.parts)
            model.rule_features = stage.rule_features
        return model

    def evaluator(self, config: Config, kernels: Kernels = EAGER) -> Evaluator:
        on_splits = partial(self.predictor_on, kernels=kernels)
        return Evaluator(config, self.graph_in_use, on_splits, self.thresholds(), self.earlier_train)

    @property
    def earlier_train(self) -> Triples | None:
        """The held-out triples that a model which this one descends from was trained on."""
        is_stored = self.has_vectors and self.stored.has_part(EARLIER_TRAIN)
        return self.stored.part(EARLIER_TRAIN)["triples"].numpy() if is_stored else None

    def thresholds(self) -> NDArray[np.float64] | None:
        """[relations], to measure accuracy with. None if they are to be fitted again."""
        if not self.has_vectors:
            return np.full(self.graph.relation_count, np.nan)
        return self.stored.part(RULES_CALIBRATION)[THRESHOLDS].numpy() if self.has_rules else None

    @cached_property
    def probability(self) -> Probability | None:
        """None if there was too little to fit it on."""
        if self.has_vectors and not self.parts.probabilities:
            is_stored = self.stored.has_part(PROBABILITY)
            found = Probability.from_tensors(self.stored.part(PROBABILITY)) if is_stored else self._fitted_now()
            self.parts.probabilities.append(found)
        return self.parts.probabilities[0] if self.has_vectors else None

    def probability_context(self, predictor: Predictor) -> Context:
        paths = predictor.second.rule_features.graph if predictor.second else self.facts.on_paths
        return Context(predictor, paths, self.parts.twins)

    def _fitted_now(self) -> Probability | None:
        from kg_dist.probability.fitting import fit_probability

        log.info(
            "This model stores no probability, so one is fitted now. "
            "Repeat its run's command with probability.missing=0.1 to store it."
        )
        model = LoadedModel(self.parts)
        validation, scope = model.evaluator(model.config).validation(), EvaluationScope(model.graph)
        return fit_probability(model.config, model.graph, model.predictor_on(TRAIN), validation, scope, ignore_progress)

    def _predictor(self, kernels: Kernels) -> Predictor:
        if not self.has_rules:
            return Predictor(self.embedding(kernels))
        from kg_dist.ranking.assembly import second_stage
        from kg_dist.ranking.reranker import Reranker
        from kg_dist.ranking.retrievers.type_prior import TypePrior

        reranker = Reranker.from_tensors(self.stored.part(RERANKER if self.has_vectors else PRIOR_RERANKER))
        first = self.embedding(kernels) if self.has_vectors else TypePrior(self.rule_features)
        is_typed = self.has_vectors and self.config.eval.candidate_type is not None
        scope = EvaluationScope(self.graph_in_use, self.config.eval) if is_typed else None
        stage, unlinked = (
            partial(
                second_stage, rule_features=self.rule_features, twins=self.parts.twins, scope=scope, text=self.text
            ),
            None,
        )
        if self.unlinked is not None:
            unlinked = Unlinked(
                stage(None, reranker=Reranker.from_tensors(self.stored.part(UNLINKED_RERANKER))), self.unlinked
            )
        return Predictor(first, stage(first, reranker=reranker), unlinked=unlinked)

    def _require_vectors(self) -> None:
        if not self.has_vectors:
            raise UserError("The entities of another graph have no vectors. It can be asked for predictions and paths.")

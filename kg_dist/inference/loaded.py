"""A stored model, ready to use. Its large tables stay on disk, and are read a file at a time."""

import copy
import logging
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from kg_dist.config.schema import Config
from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath
from kg_dist.distributed.stored import StoredVectors
from kg_dist.distributed.vectors import Vectors
from kg_dist.evaluation.evaluator import Evaluator
from kg_dist.graph.blocks import Block
from kg_dist.graph.extended import Types
from kg_dist.graph.facts import TRAIN, Splits, answering_splits, trained_entities
from kg_dist.graph.known import KnownTriples
from kg_dist.graph.queries import Ids, Queries, with_inverses
from kg_dist.graph.scope import EvaluationScope
from kg_dist.graph.twins import Twins
from kg_dist.inference.labels import Labels
from kg_dist.models.base import ModelContext
from kg_dist.models.link_model import LinkModel
from kg_dist.ops.catalogue import EAGER, Kernels
from kg_dist.probability.model import Context, Probability
from kg_dist.ranking.predictor import Predictor
from kg_dist.ranking.retrievers.embedding import EmbeddingRanker
from kg_dist.ranking.top import ignore_progress
from kg_dist.store.graph import COLUMNS, PreparedGraph, Triples, join_triples, shard_range
from kg_dist.store.migrations import upgraded_rules
from kg_dist.store.model import (
    EARLIER_TRAIN,
    MINED_RULES,
    PROBABILITY,
    RERANKER,
    ROWS,
    RULES,
    RULES_CALIBRATION,
    THRESHOLDS,
    VECTORS,
    StoredModel,
)

if TYPE_CHECKING:
    from kg_dist.ranking.features.rule_features import RuleFeatures
    from kg_dist.rules.graph import PathGraph

log = logging.getLogger(__name__)


class Links(NamedTuple):
    """An entity's neighbours, each with one relation that links them, and whether the entity is its head."""

    neighbours: Ids
    relations: Ids
    outgoing: Ids


def with_new_facts(paths: "PathGraph", triples: Triples, entity_count: int) -> "PathGraph":
    """A fact that the paths have already stays as it is, with its weight."""
    is_old = np.maximum(triples[:, 0], triples[:, 2]) < paths.entity_count
    queries = Queries.one_side(triples[is_old], len(paths.inverses) // 2, ask_head=False)
    is_old[is_old] = paths.known_answers(queries).contains(queries.answers)
    return paths if is_old.all() else paths.with_triples(triples[~is_old], entity_count)


class LoadedModel:
    has_vectors = True

    def __init__(self, source: AnyPath | StoredModel) -> None:
        self.stored = stored = source if isinstance(source, StoredModel) else StoredModel(source)
        self.config, self.graph = stored.config, stored.graph
        self.link_model = self._link_model(EAGER)
        self.entities, self.relations = Labels.of_entities(self.graph), Labels.of_relations(self.graph)
        self.facts: PreparedGraph = self.graph
        """The graph that queries are answered on. It differs from the stored one once facts were added."""
        self.added = join_triples([])
        """The facts that were added."""
        self.trained = trained_entities(self.graph)
        """[entities]: whether each has a vector that means something. None if all have."""
        self.twins = Twins(self.graph)
        self._shared: list[Probability | None] = []
        """Holds the probability once it is read, for all copies of this model."""
        self.added_links: dict[int, Links] = {}
        """Of the unseen entities that were given a vector after training. Their ids follow the graph's."""
        self.waiting_false = pl.DataFrame(schema=dict.fromkeys(COLUMNS, pl.String))
        """By label: triples that were marked false, and name an entity that later facts may still bring."""
        self._index_facts()

    def changed(self, facts: PreparedGraph, entities: Labels) -> Self:
        """A copy that answers on those facts."""
        model = copy.copy(self)
        model.facts, model.entities = facts, entities
        model._index_facts()
        return model

    def _index_facts(self) -> None:
        self.known, self.false = KnownTriples(self.facts), KnownTriples(self.facts, truths=[False])
        own = answering_splits(self.graph)
        has_own_test = "test" not in own and self.graph.triple_count("test")
        self.given_true = KnownTriples(self.facts, own) if has_own_test else self.known
        self.given_false = KnownTriples(self.facts, own, truths=[False])
        """These two leave out a test split of the user's own, about which the model is to know nothing."""
        self._predictors: dict[bool, Predictor] = {}
        for name in ("type_statistics", "_on_paths"):
            vars(self).pop(name, None)

    def predictor(self, kernels: Kernels = EAGER) -> Predictor:
        if (is_eager := kernels is EAGER) not in self._predictors:
            self._predictors[is_eager] = self._predictor(kernels)
        return self._predictors[is_eager]

    def predictor_on(self, splits: Splits | None, kernels: Kernels = EAGER) -> Predictor:
        """With paths through those splits and the added facts. None stands for all that it answers with."""
        predictor = self.predictor(kernels)
        if splits in (None, self.stored.path_splits) or not self.has_rules or not self.has_vectors:
            return predictor
        from kg_dist.rules.graph import PathGraph

        assert splits is not None
        return predictor.on(with_new_facts(PathGraph.built(self.graph, splits), self.added, self.entities.count))

    def as_trained(self) -> Self:
        """A copy whose paths and reasons go through train alone."""
        model = self.changed(self.facts, self.entities)
        if stage := self.predictor_on(TRAIN).second:
            model.rule_features = stage.rule_features
        return model

    def evaluator(self, config: Config, kernels: Kernels = EAGER) -> Evaluator:
        return Evaluator(
            config, self.facts, partial(self.predictor_on, kernels=kernels), self.thresholds(), self.earlier_train
        )

    @property
    def earlier_train(self) -> Triples | None:
        """The held-out triples that a model which this one descends from was trained on."""
        is_stored = self.has_vectors and self.stored.has_part(EARLIER_TRAIN)
        return self.stored.part(EARLIER_TRAIN)["triples"].numpy() if is_stored else None

    @property
    def probability(self) -> Probability | None:
        """None if there was too little to fit it on."""
        if not self._shared:
            is_stored = self.stored.has_part(PROBABILITY)
            self._shared.append(
                Probability.from_tensors(self.stored.part(PROBABILITY)) if is_stored else self._fitted_now()
            )
        return self._shared[0]

    def _fitted_now(self) -> Probability | None:
        from kg_dist.probability.fitting import fit_probability

        log.info(
            "This model stores no probability, so one is fitted now. "
            "Repeat its run's command with probability.missing=0.1 to store it."
        )
        model = LoadedModel(self.stored)
        validation, scope = model.evaluator(model.config).validation(), EvaluationScope(model.graph)
        return fit_probability(model.config, model.graph, model.predictor_on(TRAIN), validation, scope, ignore_progress)

    def probability_context(self, predictor: Predictor) -> Context:
        look_up = predictor.second.rule_features.graph.known_answers if predictor.second else self._on_paths.answers
        return Context(predictor, look_up, self.twins)

    @cached_property
    def _on_paths(self) -> KnownTriples:
        is_all = self.stored.path_splits == answering_splits(self.graph)
        return self.given_true if is_all else KnownTriples(self.facts, self.stored.path_splits)

    def is_trained(self, triples: Triples) -> NDArray[np.bool_]:
        """Whether the model has learnt anything about all three parts of each."""
        is_trained = self.trained_relations[triples[:, 1]]
        return is_trained if self.trained is None else is_trained & self.trained[triples[:, ::2]].all(axis=1)

    @cached_property
    def trained_relations(self) -> NDArray[np.bool_]:
        return self.graph.relation_counts()[:, 0] > 0

    def thresholds(self) -> NDArray[np.float64] | None:
        """[relations], to measure accuracy with. None if they are to be fitted again."""
        return self.stored.part(RULES_CALIBRATION)[THRESHOLDS].numpy() if self.has_rules else None

    @property
    def has_rules(self) -> bool:
        return self.config.rules.enabled

    @cached_property
    def rule_features(self) -> "RuleFeatures":
        if not self.has_rules:
            raise UserError("This model has no rules. Repeat its run's command with rules.enabled=true to add them.")
        from kg_dist.ranking.features.rule_features import RuleFeatures
        from kg_dist.rules.graph import PathGraph
        from kg_dist.rules.table import Rules

        rules = Rules.from_tensors(upgraded_rules(self.stored.part(MINED_RULES), self.graph.relation_counts()))
        return RuleFeatures(PathGraph.mapped(self.stored.checked.under(RULES), self.graph), rules, self.config.rules)

    @cached_property
    def type_statistics(self) -> "RuleFeatures":
        """Says which queries lack answers. A model without rules works it out when it is asked."""
        if self.has_rules:
            return self.rule_features
        from kg_dist.probability.candidates import type_statistics
        from kg_dist.rules.graph import PathGraph

        paths = PathGraph.built(self.graph, self.stored.path_splits)
        return type_statistics(with_new_facts(paths, self.added, self.entities.count))

    @cached_property
    def vectors(self) -> Vectors:
        stored = StoredVectors(self.stored.vector_files, VECTORS, self.graph.entity_count, self.config.model.width)
        return stored.in_memory_if_small()

    @cached_property
    def rows(self) -> Vectors:
        """What the encoder was given."""
        return StoredVectors(self.stored.row_files, ROWS, self.graph.entity_count, self.config.model.width)

    @property
    def types(self) -> Types:
        return self.facts.entity_types

    def require_neighbours(self, purpose: str) -> None:
        if not (encoder := self.link_model.encoder).uses_neighbours:
            raise UserError(
                f"The {encoder.name} encoder uses no neighbours, so it cannot {purpose}. "
                "Train with model.encoder=router."
            )

    def sampled_neighbours(self, entity: int) -> Links:
        """Those that made its vector."""
        if entity in self.added_links:
            return self.added_links[entity]
        graph, fanout = self.graph, self.config.router.neighbours
        part = ((entity + 1) * graph.partitions - 1) // graph.entity_count
        first = shard_range(graph.entity_count, part, graph.partitions)[0]
        (lists,) = graph.neighbour_part(part).slice(entity - first, 1).to_pylist()
        return Links(*(np.array(lists[name][:fanout], dtype=np.int64) for name in Links._fields))

    def block(self, entities: Sequence[int], lists: Sequence[Links]) -> Block:
        """The entities' rows come first, and then those of each one's neighbours, in order."""
        is_real = np.arange(self.config.router.neighbours) < np.array([[len(links.neighbours)] for links in lists])
        neighbours, relations, outgoing = map(np.concatenate, zip(*lists, strict=True))
        positions, relation_ids = np.full((2, *is_real.shape), -1)
        positions[is_real] = len(entities) + np.arange(len(neighbours))
        relation_ids[is_real] = with_inverses(relations, outgoing != 0, self.graph.relation_count)
        columns = np.concatenate([entities, neighbours]), np.arange(len(entities)), positions, relation_ids
        return Block(*map(torch.from_numpy, columns))

    def _predictor(self, kernels: Kernels) -> Predictor:
        first = EmbeddingRanker(
            (self.link_model if kernels is EAGER else self._link_model(kernels)).scorer, self.vectors
        )
        if not self.has_rules:
            return Predictor(first)
        from kg_dist.ranking.reranker import Reranker
        from kg_dist.ranking.tiers import SecondStage

        reranker, scope = (
            Reranker.from_tensors(self.stored.part(RERANKER)),
            EvaluationScope(self.facts, self.config.eval),
        )
        return Predictor(first, SecondStage(first, self.rule_features, reranker, scope, self.twins))

    def _link_model(self, kernels: Kernels) -> LinkModel:
        model = LinkModel(ModelContext(self.config, self.graph.relation_counts(), kernels, will_load=True))
        model.load_weights(self.stored.weights())
        return model.eval().requires_grad_(False)

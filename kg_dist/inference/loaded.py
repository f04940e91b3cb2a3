"""A stored model, ready to use. Its large tables stay on disk, and are read a file at a time."""

import copy
import logging
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from kg_dist.config.parsing import spell
from kg_dist.config.schema import Config, InputOptions, RulesOptions
from kg_dist.core.errors import UserError
from kg_dist.core.paths import AnyPath
from kg_dist.distributed.group import Group
from kg_dist.distributed.stored import StoredVectors
from kg_dist.distributed.vectors import Vectors
from kg_dist.evaluation.calibration import Calibration
from kg_dist.graph.adjacency import with_inverses
from kg_dist.graph.blocks import Block
from kg_dist.graph.extended import Types
from kg_dist.graph.known import KnownTriples
from kg_dist.graph.queries import Ids
from kg_dist.graph.scope import EvaluationScope
from kg_dist.inference.labels import Labels
from kg_dist.models.base import ModelContext
from kg_dist.models.link_model import LinkModel
from kg_dist.ops.catalogue import EAGER, Kernels
from kg_dist.ranking.predictor import Predictor
from kg_dist.ranking.retrievers.embedding import EmbeddingRanker
from kg_dist.store.graph import COLUMNS, PreparedGraph, join_triples, shard_range
from kg_dist.store.model import (
    CALIBRATION,
    MINED_RULES,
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
    from kg_dist.ranking.tiers import SecondStage

log = logging.getLogger(__name__)


class Links(NamedTuple):
    """An entity's neighbours, each with one relation that links them, and whether the entity is its head."""

    neighbours: Ids
    relations: Ids
    outgoing: Ids


class LoadedModel:
    has_vectors = True

    def __init__(self, source: AnyPath | StoredModel) -> None:
        self.stored = stored = source if isinstance(source, StoredModel) else StoredModel(source)
        self.config, self.graph = stored.config, stored.graph
        self.link_model = self._link_model(EAGER)
        self.entities, self.relations = Labels.of_entities(self.graph), Labels.of_relations(self.graph)
        self.facts: PreparedGraph = self.graph
        """The graph that queries are answered on. It differs from the stored one once facts were added."""
        self.known, self.false = KnownTriples(self.facts), KnownTriples(self.facts, truths=[False])
        self.added_links: dict[int, Links] = {}
        """Of the unseen entities that were given a vector after training. Their ids follow the graph's."""
        self.waiting_false = pl.DataFrame(schema=dict.fromkeys(COLUMNS, pl.String))
        """By label: triples that were marked false, and name an entity that later facts may still bring."""
        self._predictors: dict[bool, Predictor] = {}
        self._plain_stage: SecondStage | None = None

    def changed(self, facts: PreparedGraph, entities: Labels) -> Self:
        """A copy that answers on those facts."""
        model = copy.copy(self)
        model.facts, model.entities, model._predictors, model._plain_stage = facts, entities, {}, None
        model.known, model.false = KnownTriples(facts), KnownTriples(facts, truths=[False])
        return model

    def predictor(self, kernels: Kernels = EAGER) -> Predictor:
        if (is_eager := kernels is EAGER) not in self._predictors:
            self._predictors[is_eager] = self._predictor(kernels)
        return self._predictors[is_eager]

    def calibration(self) -> Calibration:
        """For the scores that its predictor gives."""
        return self._calibration

    @cached_property
    def _calibration(self) -> Calibration:
        return Calibration.from_tensors(self.stored.part(RULES_CALIBRATION if self.has_rules else CALIBRATION))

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

        rules = Rules.from_tensors(self.stored.part(MINED_RULES))
        return RuleFeatures(PathGraph.mapped(self.stored.checked.under(RULES), self.graph), rules, self.config.rules)

    @property
    def stage_with_rules(self) -> "SecondStage":
        """Its second stage. A model without rules gets one that knows the graph, and keeps the embedding's order."""
        if stage := self.predictor().second or self._plain_stage:
            return stage
        from kg_dist.ranking.features.rule_features import RuleFeatures
        from kg_dist.ranking.reranker import Reranker
        from kg_dist.ranking.tiers import SecondStage
        from kg_dist.rules.graph import PathGraph, inverse_ids
        from kg_dist.rules.mining import mine_rules

        triples, options = join_triples(list(self.facts.triple_parts("train"))), RulesOptions(length=1)
        paths = PathGraph.of_triples(triples, self.entities.count, inverse_ids(self.graph))
        rule_features = RuleFeatures(
            paths, mine_rules(paths, 1, options.budget, Group(), lambda *progress: None), options
        )
        self._plain_stage = SecondStage(self.predictor().first, rule_features, Reranker.unfitted(len(paths.inverses)))
        return self._plain_stage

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

    def input_options(self, config: Config) -> InputOptions:
        """For a file that is put to the model. It need not look like the dump, but may well do so."""
        own = self.config.input.model_dump(
            include={"columns", "header", "delimiter", "skip_rows", "relation", "typed_ids", "unwrap"},
            exclude_defaults=True,
        )
        if own and not config.input.model_fields_set:
            spelt = " ".join(f"input.{key}={spell(value)}" for key, value in own.items())
            log.warning("The run's input was read with %s. Repeat that if these triples are laid out alike.", spelt)
        return config.input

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
        return Predictor(first, SecondStage(first, self.rule_features, reranker, scope))

    def _link_model(self, kernels: Kernels) -> LinkModel:
        model = LinkModel(ModelContext(self.config, self.graph.relation_counts(), kernels, will_load=True))
        model.load_weights(self.stored.weights())
        return model.eval().requires_grad_(False)

"""A model on a graph of entities that training never saw. They have no vectors, so the rules answer alone."""

from typing import NoReturn

import numpy as np
import polars as pl

from kg_dist.core.errors import UserError
from kg_dist.graph.extended import ExtendedGraph
from kg_dist.inference.labels import ids_of_triples, labels_of_triples
from kg_dist.inference.loaded import LoadedModel
from kg_dist.inference.unseen_entities import of_known_relations, true_and_false, usable_and_waiting, with_types_of
from kg_dist.ops.catalogue import Kernels
from kg_dist.preparation.ids import hash_labels
from kg_dist.ranking.predictor import Predictor
from kg_dist.ranking.reranker import Reranker
from kg_dist.ranking.retrievers.type_prior import type_prior
from kg_dist.ranking.tiers import SecondStage
from kg_dist.rules.graph import PathGraph
from kg_dist.rules.kernels import Floats
from kg_dist.store.graph import join_triples
from kg_dist.store.model import PRIOR_RERANKER


def on_unseen_graph(model: LoadedModel, rows: pl.DataFrame) -> LoadedModel:
    """rows: triples by label, and `true`. Those of a relation that the model lacks are left out, with a warning."""
    rule_features, (facts, false) = model.rule_features, true_and_false(model, rows)
    if not len(facts):
        raise UserError("The graph has no true triple. Give the facts to answer on.")
    facts = of_known_relations(model, facts, "graph's facts")
    labels = model.entities.distinct(pl.concat([facts["head"], facts["tail"]]).unique().sort())
    # As in a prepared graph, ids follow the labels' hashes, so that the first edges of a range are a random sample.
    labels = labels.gather(np.argsort(hash_labels(labels.to_arrow(), 0), kind="stable"))
    entities = model.entities.replaced_by(labels)
    triples = ids_of_triples(entities, model.relations, facts).to_numpy().astype(np.int64)
    described = labels.to_frame("label").with_columns(type=None)
    types = with_types_of(described, ([], np.empty(0, np.int32)), model.config.input.type_separator)
    earlier = labels_of_triples(model.entities, model.relations, join_triples(list(model.false.parts())))
    false_ids, waiting = usable_and_waiting(pl.concat([earlier, false]), entities, model.relations)
    graph = ExtendedGraph(model.graph, triples, false_ids, types, keeps_triples=False)
    moved = _WithoutVectors(model).changed(graph, entities)
    moved.waiting_false, moved.trained = waiting, None
    moved.rule_features = rule_features.on(PathGraph.of_triples(triples, entities.count, rule_features.graph.inverses))
    return moved


class _WithoutVectors(LoadedModel):
    has_vectors = False

    def __init__(self, model: LoadedModel) -> None:
        vars(self).update(vars(model))

    @property
    def vectors(self) -> NoReturn:
        raise UserError("The entities of another graph have no vectors. It can be asked for predictions and paths.")

    def require_neighbours(self, purpose: str) -> None:
        _ = self.vectors

    @property
    def probability(self) -> None:
        return None

    def thresholds(self) -> Floats:
        return np.full(self.graph.relation_count, np.nan)

    def _predictor(self, kernels: Kernels) -> Predictor:
        first, reranker = type_prior(self.rule_features), Reranker.from_tensors(self.stored.part(PRIOR_RERANKER))
        return Predictor(first, SecondStage(first, self.rule_features, reranker, twins=self.twins, has_vectors=False))

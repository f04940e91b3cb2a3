"""A model on a graph of entities that training never saw. They have no vectors, so the rules answer alone."""

import numpy as np
import polars as pl

from kg_dist.core.errors import UserError
from kg_dist.graph.extended import ExtendedGraph
from kg_dist.graph.index import GraphIndex, inverse_ids
from kg_dist.graph.model_index import Facts
from kg_dist.inference.changes import table
from kg_dist.inference.changes.changed import base_of, changes_of, of_known_relations, with_changes, with_types_of
from kg_dist.inference.labels import labels_of_triples
from kg_dist.inference.loaded import LoadedModel
from kg_dist.inference.parts import ModelParts
from kg_dist.store.graph import SPLITS, join_triples
from kg_dist.store.lineage import hash_labels


class OtherGraphModel(LoadedModel):
    has_vectors = False

    def __init__(self, parts: ModelParts, rows: pl.DataFrame) -> None:
        """rows: true triples by label, of relations that the model has."""
        super().__init__(parts)
        self.rows_given = rows
        labels = self.relations.distinct(pl.concat([rows["head"], rows["tail"]]).unique().sort())
        # As in a prepared graph, ids follow the labels' hashes, so that the first edges of a range are a random sample.
        labels = labels.gather(np.argsort(hash_labels(labels.to_arrow(), 0), kind="stable"))
        self.entities, self.embedded = parts.entities.replaced_by(labels), None
        triples, inverses = table.resolved(self.entities, self.relations, rows)[0], inverse_ids(self.graph)
        none = GraphIndex.empty(len(labels), inverses)
        self.facts = Facts(GraphIndex.of_triples(triples, len(labels), inverses), none, none, none, none)
        described, separator = labels.to_frame("label").with_columns(type=None), self.config.input.type_separator
        self.types, self.fact_count = with_types_of(described, ([], np.empty(0, np.int32)), separator), len(triples)
        self.graph_in_use = ExtendedGraph(self.graph, triples, triples[:0], None, self.types)


def on_other_graph(model: LoadedModel, rows: pl.DataFrame) -> LoadedModel:
    """rows: triples by label, and `true`. Those of a relation that the model lacks are left out, with a warning.

    What the model knew to be false stays so, unless these say otherwise.
    """
    model.rule_features  # noqa: B018
    rows, base = table.each_once(model, rows), base_of(model)
    if not rows["true"].any():
        raise UserError("The graph has no true triple. Give the facts to answer on.")
    other = OtherGraphModel(model.parts, of_known_relations(model, rows.filter("true"), "graph's facts"))
    stored = join_triples(list(base.graph_in_use.triple_parts(*SPLITS, true=False)))
    changes = table.as_changes(labels_of_triples(base.entities, base.relations, stored).with_columns(true=False))
    for later in (changes_of(model), rows):
        changes = table.followed_by(model, changes, later)
    return with_changes(other, changes.filter(~pl.col("true")))

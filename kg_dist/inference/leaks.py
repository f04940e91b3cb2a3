"""A graph that is split anew may hold out what the model that it starts from was trained on."""

import polars as pl

from kg_dist.config.schema import Config
from kg_dist.evaluation.samples import sample_split
from kg_dist.graph.known import KnownTriples
from kg_dist.graph.scope import EvaluationScope
from kg_dist.inference.labels import Labels, ids_of_triples, labels_of_triples
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.origins import open_origin


def in_earlier_train(config: Config, graph: PreparedGraph) -> dict[str, int]:
    """For each held-out split, how many of its evaluated triples only the earlier run was trained on."""
    if config.train.init_from is None or isinstance(origin := open_origin(config.train.init_from), list):
        return {}
    scope, counts = EvaluationScope(graph, config.eval), {}
    for split in ("valid", "test"):
        triples = sample_split(graph, split, config.eval.max_triples, config.seed, scope=scope)
        labelled = labels_of_triples(Labels.of_entities(graph), Labels.of_relations(graph), triples)
        ids = ids_of_triples(Labels.of_entities(origin.graph), Labels.of_relations(origin.graph), labelled)
        earlier = ids.with_row_index().drop_nulls().cast(pl.Int64).to_numpy()
        seen = earlier[KnownTriples(origin.graph, ["train"]).contains(earlier[:, 1:]), 0]
        counts[split] = int((~KnownTriples(graph, ["train"]).contains(triples[seen])).sum())
    return {split: count for split, count in counts.items() if count}

"""What is evaluated is what is served."""

import numpy as np
import pytest
import torch
from helpers import build_scorer, resolved

from kg_dist.config.parsing import choices
from kg_dist.distributed import vectors
from kg_dist.distributed.group import Group
from kg_dist.distributed.table import ShardedTable
from kg_dist.graph.known import KnownTriples
from kg_dist.graph.queries import Queries
from kg_dist.ranking.predictor import Predictor
from kg_dist.ranking.retrievers import embedding


@pytest.mark.parametrize("name", choices("model.scorer"))
def test_ranks_top_answers_and_triple_scores_agree(graph, monkeypatch, name):
    monkeypatch.setattr(vectors, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(embedding, "QUERIES_AT_ONCE", 5)
    monkeypatch.setattr(embedding, "SCORES_AT_ONCE", 100)
    scorer = build_scorer(resolved(graph, {"model.scorer": name, "model.dim": 8}), graph.relation_counts()).eval()
    torch.manual_seed(0)
    for parameter in scorer.parameters():
        parameter.data.normal_()
    count, triples = graph.entity_count, graph.triple_part("test", 0)
    model = Predictor(embedding.EmbeddingRanker(scorer, ShardedTable(Group(), count, torch.randn(count, scorer.width))))
    queries = Queries.both_sides(triples, graph.relation_count)
    known = KnownTriples(graph).answers(queries)
    (raw, filtered, *_), everything = model.rank(queries, known), model.top_answers(queries, count, None)
    is_target = everything.ids == queries.answers[everything.queries]
    assert everything.ranks[is_target].tolist() == raw.tolist()
    scores, unknown = everything.scores[is_target], model.top_answers(queries, count, known)
    assert (1 + np.bincount(unknown.queries, unknown.scores > scores[unknown.queries])).tolist() == filtered.tolist()
    assert model.score_triples(triples) == pytest.approx(scores.reshape(-1, 2).mean(axis=1), abs=1e-4)

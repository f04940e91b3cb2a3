import numpy as np
import pytest
import torch

from kg_dist.graph.queries import Queries
from kg_dist.inference.loaded import LoadedModel
from kg_dist.ranking.features.base import Listed
from kg_dist.ranking.features.vectors import KNOWN_ANCHORS, KNOWN_ANSWERS, VectorFeatures


def test_the_embedding_s_evidence_equals_its_formulas(towns):
    model = LoadedModel(towns.folder).as_trained()
    first, count = model.predictor().first, model.relations.count
    triples = np.concatenate(list(model.graph.triple_parts("train")))
    queries = Queries.both_sides(triples[::40], count)
    candidates = np.column_stack([queries.answers, np.random.default_rng(0).integers(0, 208, (len(queries[0]), 4))])
    found = VectorFeatures(first).inputs(Listed(queries, candidates, model.rule_features.graph, None, None, None))
    vectors = model.vectors.gather(np.arange(208)).double()
    vectors -= vectors.mean(dim=0)

    def answers(anchor, asked):
        given, other = (0, 2) if asked < count else (2, 0)
        return sorted(triples[(triples[:, given] == anchor) & (triples[:, 1] == asked % count), other])

    def likeness(entity, others):
        cosines = torch.cosine_similarity(vectors[entity], vectors[others]).tolist()
        return [np.mean(cosines), max(cosines)] if others else [0, -0.2]

    for anchor, asked, listed, rows in zip(*queries[:2], candidates, found, strict=True):
        for candidate, row in zip(listed, rows, strict=True):
            opposite = (asked + count) % (2 * count)
            both = Queries(*np.array([[anchor, candidate], [asked, opposite], [candidate, anchor]]))
            expected = [
                first.score_answers(both)[1],
                likeness(anchor, [candidate])[0],
                *likeness(candidate, answers(anchor, asked)[:KNOWN_ANSWERS]),
                *likeness(anchor, answers(candidate, opposite)[:KNOWN_ANCHORS]),
            ]
            assert row.tolist() == pytest.approx(expected, abs=1e-4)

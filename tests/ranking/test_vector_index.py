"""A first stage whose candidates come from a vector index, against one that scores every entity."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import TOWN_OPTIONS, build_scorer, town_splits

import kg_dist
from kg_dist.config.parsing import build_config
from kg_dist.distributed.group import Group
from kg_dist.distributed.table import ShardedTable
from kg_dist.graph.keys import pair_key
from kg_dist.graph.known import KnownAnswers
from kg_dist.graph.queries import Queries
from kg_dist.ranking.retrievers import indexed
from kg_dist.ranking.retrievers.embedding import EmbeddingRanker
from kg_dist.ranking.retrievers.vector_index import VectorIndex
from kg_dist.ranking.top import ignore_progress

COUNT = 3000
QUERIES = Queries(np.arange(100, 120), np.arange(20) % 4, np.zeros(20, np.int64))
NOTHING = KnownAnswers(np.empty(0, np.int64), np.full(20, -1))


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(indexed, "SAMPLED", 64)


def rankers(name="distmult", probes=64, depth=1200):
    """An odd width leaves half a code unused."""
    options = {"model.encoder": "plain", "model.scorer": name, "model.dim": 9, "model.scale": 1, "transparse.norm": 2}
    config = build_config(options)
    scorer, generator = build_scorer(config, np.ones((2, 3), np.int64)).eval(), torch.Generator().manual_seed(0)
    scorer.requires_grad_(False).relations.normal_(generator=generator)
    vectors = ShardedTable(Group(), COUNT, torch.randn(COUNT, scorer.width, generator=generator))
    built = VectorIndex.built(vectors, scorer.is_distance, 0, ignore_progress)
    stored = replace(built, probes=probes, depth=depth).tensors()
    index = VectorIndex.from_arrays({name: values.numpy() for name, values in stored.items()})
    return EmbeddingRanker(scorer, vectors), indexed.IndexedRanker(scorer, vectors, index)


def as_known(top):
    return KnownAnswers(np.sort(pair_key(top.queries, top.ids)), np.arange(20))


@pytest.mark.parametrize("name", ["distmult", "complex", "transe", "rotate"])
def test_a_wide_search_gives_the_exact_answers_and_nearly_the_exact_normaliser(name):
    exact, found = rankers(name)
    rare = np.arange(COUNT) % 100 == 7
    # More known answers than a search returns would leave no room for the others.
    for known, allowed in ((NOTHING, None), (as_known(exact.top_answers(QUERIES, 1300, None)), None), (NOTHING, rare)):
        expected, top = (each.top_answers(QUERIES, 5, known, allowed) for each in (exact, found))
        assert (is_same := top.ids == expected.ids).mean() >= (1 if known is NOTHING else 0.9)
        assert top.scores[is_same] == pytest.approx(expected.scores[is_same], abs=1e-4)
    expected, top = (each.top_candidates(QUERIES, 5, NOTHING, rare) for each in (exact, found))
    assert top.ids.tolist() == expected.ids.tolist() and (top.lowest < expected.normalisers).all()
    assert np.abs(top.normalisers - expected.normalisers).mean() < 0.1


@pytest.mark.parametrize("known_count", [0, 3, 40])
def test_a_narrow_search_is_ranked_as_it_answers_and_its_misses_count(known_count):
    exact, found = rankers(probes=1, depth=20)
    known = as_known(exact.top_answers(QUERIES, known_count, None)) if known_count else NOTHING
    answers = exact.top_answers(QUERIES, 2, known).ids[1::2]
    queries, served = QUERIES._replace(answers=answers), found.top_answers(QUERIES, 5, known)
    ranks, is_own = found.ranks(queries, [known])[1], served.ids == answers[served.queries]
    is_served = np.isin(np.arange(20), served.queries[is_own])
    assert 0 < is_served.sum() < 20
    assert (ranks[~is_served] > 5).all()
    assert ranks[is_served].tolist() == served.ranks[is_own].tolist()


def test_a_query_gets_the_same_alone_and_in_a_batch():
    _, found = rankers(probes=2, depth=32)
    threads, together = torch.get_num_threads(), found.top_candidates(QUERIES, 5, NOTHING, None)
    for one in (slice(at, at + 1) for at in range(20)):
        alone = found.top_candidates(QUERIES.take(one), 5, NOTHING.take(one), None)
        assert alone.ids.tolist() == together.ids[one].tolist()
        assert alone.normalisers == pytest.approx(together.normalisers[one], abs=1e-4)
    assert torch.get_num_threads() == threads


def test_a_large_run_stores_an_index_and_answers_through_it(towns, tmp_path, monkeypatch):
    monkeypatch.setattr("kg_dist.training.job.FEWEST_INDEXED", 0)
    monkeypatch.setattr("kg_dist.training.stages.indexing.FIRST_DEPTH", 64)
    run = kg_dist.run(town_splits(), out=tmp_path, options=TOWN_OPTIONS)
    assert run.metrics["vector_index"]["recall@10"] >= 0.99 and towns.metrics["vector_index"] is None
    assert kg_dist.evaluate(run)["filtered"] == pytest.approx(run.metrics["test"]["filtered"])
    by_stage = (each.metrics["test"]["by_stage"]["embedding"]["mrr"] for each in (run, towns))
    assert next(by_stage) == pytest.approx(next(by_stage), abs=0.003)
    kg_dist.update(run, add=[("Person::new", "lives in", "Town::3")])
    model = kg_dist.load(run)
    assert isinstance(model._loaded.predictor().first, indexed.IndexedRanker)
    assert "Person::new" in model.predict(relation="lives in", tail="Town::3", include_known=True, k=6)["head"]
    assert (
        model.similar("Person::3", 3)["similarity"][0]
        >= kg_dist.load(towns).similar("Person::3", 3)["similarity"][0] - 1e-5
    )


def test_a_scorer_that_projects_its_candidates_gets_no_index(tmp_path, monkeypatch):
    monkeypatch.setattr("kg_dist.training.job.FEWEST_INDEXED", 0)
    options = {"model.dim": 8, "train.epochs": 2, "model.scorer": "transparse", "rules.enabled": False}
    assert kg_dist.run(town_splits(), out=tmp_path, options=options).metrics["vector_index"] is None

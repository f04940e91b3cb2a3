import itertools
import tracemalloc

import numpy as np
import pytest
import torch
from helpers import (
    build_scorer,
    clustered_triples,
    entity_labels,
    labelled,
    prepare_splits,
    resolved,
    town_splits,
    write_tsv,
)
from hypothesis import given
from hypothesis import strategies as st

import kg_dist
from kg_dist.config.parsing import choices
from kg_dist.config.schema import EvalOptions
from kg_dist.distributed.group import Group
from kg_dist.distributed.table import ShardedTable
from kg_dist.evaluation import false_triples
from kg_dist.evaluation.classification import LabelledScores, accuracy, best_threshold, fit_thresholds
from kg_dist.evaluation.evaluator import Evaluator
from kg_dist.evaluation.metrics import rank_metrics
from kg_dist.evaluation.ranks import RankingTask
from kg_dist.evaluation.samples import sample_split, sample_triples
from kg_dist.graph.known import KnownTriples
from kg_dist.graph.scope import EvaluationScope
from kg_dist.ranking.predictor import Predictor
from kg_dist.ranking.retrievers import embedding
from kg_dist.store.graph import SPLITS, join_triples


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(embedding, "QUERIES_AT_ONCE", 7)
    monkeypatch.setattr(embedding, "CANDIDATES_AT_ONCE", 16)


def predictor_of(scorer, vectors):
    return Predictor(embedding.EmbeddingRanker(scorer, ShardedTable(Group(), len(vectors), vectors)))


def evaluator(graph, vectors, options=None):
    """DistMult with every relation vector at 1, so a score is the product of head and tail."""
    config = resolved(
        graph, {"model.encoder": "plain", "model.dim": vectors.shape[1], "model.scale": 1} | (options or {})
    )
    scorer = build_scorer(config, graph.relation_counts()).eval()
    scorer.relations.data.fill_(1)
    return Evaluator(config, graph, lambda splits: predictor_of(scorer, vectors))


def all_triples(graph):
    return {tuple(triple) for part in graph.triple_parts(*SPLITS) for triple in part.tolist()}


def test_every_figure_matches_a_worked_example(tmp_path):
    train, valid = [("a", "r", "d"), ("b", "r", "d"), ("a", "q", "b")], [("a", "r", "c")]
    graph = prepare_splits(tmp_path, train=train, valid=valid, test=[("a", "r", "b"), ("a", "q", "b"), ("e", "q", "d")])
    values = {"a": 1.0, "b": 2.0, "c": 3.0, "d": 4.0, "e": 2.0}
    result = evaluator(graph, torch.tensor([[values[label]] for label in entity_labels(graph)])).split("test").figures
    # From the best: d, c, then b and e tied, then a. As (tail, head), the raw ranks are (3.5, 5), (3.5, 5), (1, 3.5).
    # Filtering takes d and c from the first triple's tails, and nothing else.
    assert (result["triples"], result["unseen"], result["also_in_train"]) == (3, 1, 1)
    assert result["raw"]["mr"] == pytest.approx(21.5 / 6)
    mrr = (1 / 1.5 + 1 / 5 + 1 / 3.5 + 1 / 5 + 1 + 1 / 3.5) / 6
    expected = {"mrr": mrr, "mr": 19.5 / 6, "hits@1": 1 / 6, "hits@3": 2 / 6, "hits@10": 1}
    assert {name: result["filtered"][name] for name in expected} == pytest.approx(expected)
    assert result["novel"]["mr"] == pytest.approx((1.5 + 5 + 1 + 3.5) / 4)
    assert {side: figures["mr"] for side, figures in result["by_side"].items()} == {"head": 4.5, "tail": 2}
    assert {name: (f["triples"], f["tail"]["mr"]) for name, f in result["by_relation"].items()} == {
        "q": (2, 2.25),
        "r": (1, 1.5),
    }
    assert result["by_category"] == {"1-1": result["by_relation"]["q"], "N-1": result["by_relation"]["r"]}


@pytest.mark.parametrize("scope", [{}, {"relations": ["in", "before"], "side": "tail"}, {"candidate_type": "thing"}])
def test_ranks_equal_those_found_by_sorting(prepare, small_blocks, scope):
    graph = prepare(clustered_triples(), {"input.type_separator": " ", "split.test": 0.2, "prepare.partitions": 2})
    # Small whole numbers give exact scores and many ties.
    torch.manual_seed(0)
    vectors, labels = torch.randint(-2, 3, (graph.entity_count, 3)).float(), entity_labels(graph)
    scorer = build_scorer(resolved(graph, {"model.encoder": "plain", "model.dim": 3}), graph.relation_counts()).eval()
    scorer.relations.data = torch.randint(-2, 3, scorer.relations.shape).float()
    triples, true = sample_split(graph, "test", 1000, 0), all_triples(graph)
    task = RankingTask(graph, triples, Group(), scope=EvaluationScope(graph, EvalOptions(**scope)))
    ranks, popular = (
        task.rank(predictor_of(scorer, vectors)),
        task.by_popularity(),
    )
    train, relations = join_triples(list(graph.triple_parts("train"))), graph.relations["label"].to_pylist()
    allowed = [entity for entity, label in enumerate(labels) if label.startswith(scope.get("candidate_type", ""))]

    for (index, (h, r, t)), side in itertools.product(enumerate(triples.tolist()), (0, 1)):
        anchor, answer = ((h, t), (t, h))[side]
        if answer not in allowed or relations[r] not in scope.get("relations", relations) or (side and "side" in scope):
            assert np.isnan([each[index, side] for each in (*ranks, *popular)]).all()
            continue
        by_model = (vectors @ (vectors[anchor] * scorer.relations[r + 3 * side])).tolist()
        by_count = np.bincount(train[train[:, 1] == r, 2 - 2 * side], minlength=len(labels))
        unknown = [e for e in allowed if e == answer or ((h, r, e), (e, r, t))[side] not in true]
        for (raw, filtered), scores in ((ranks, by_model), (popular, by_count)):
            for found, candidates in ((raw, allowed), (filtered, unknown)):
                ordered = sorted((scores[entity] for entity in candidates), reverse=True)
                places = [place for place, score in enumerate(ordered, start=1) if score == scores[answer]]
                assert found[index, side] == np.mean(places)


@pytest.mark.parametrize("count", [5, 200])
def test_the_interval_holds_the_true_mrr_about_19_times_in_20(count):
    # Both sides of a triple have the same rank, from 1 to 10, so they are worth one observation.
    samples = np.random.default_rng(0).integers(1, 11, (1000, count, 1)).repeat(2, axis=2).astype(float)
    true, figures = sum(1 / rank for rank in range(1, 11)) / 10, [rank_metrics(ranks, ranks) for ranks in samples]
    assert (
        0.93 < np.mean([each["mrr_low"] <= true <= each["mrr_high"] for each in figures]) <= (0.97 if count > 5 else 1)
    )


@pytest.mark.parametrize("norm", [1, 2])
@pytest.mark.parametrize("scorer", choices("model.scorer"))
def test_a_constant_model_scores_chance(graph, small_blocks, scorer, norm):
    config = resolved(graph, {"model.scorer": scorer, "transparse.norm": norm})
    model = build_scorer(config, graph.relation_counts()).eval()
    vectors = torch.randn(model.width, generator=torch.Generator().manual_seed(0)).repeat(graph.entity_count, 1)
    task = RankingTask(graph, sample_split(graph, "test", 20, 0), Group())
    assert (task.rank(predictor_of(model, vectors)).raw == (len(vectors) + 1) / 2).all()


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_score_that_is_not_finite_is_an_error(graph, value):
    vectors = torch.ones(graph.entity_count, 2)
    vectors[-1, 0] = value
    triples = np.array([[0, 0, 1]])
    scorer = build_scorer(resolved(graph, {"model.encoder": "plain", "model.dim": 2}), graph.relation_counts())
    with pytest.raises(kg_dist.UserError, match="NaN"):
        RankingTask(graph, triples, Group()).rank(predictor_of(scorer, vectors))


def test_a_sample_is_seeded_free_of_order_and_stated(graph):
    whole = sample_split(graph, "test", 1000, 0)
    sample = sample_split(graph, "test", 10, 0).tolist()
    assert sample == sample_triples([whole[::-1]], 10, 0).tolist() != sample_split(graph, "test", 10, 1).tolist()
    result = evaluator(graph, torch.ones(graph.entity_count, 1), {"eval.max_triples": 10}).split("test").figures
    assert (result["triples"], result["sampled_from"]) == (10, len(whole))


@given(st.lists(st.tuples(st.integers(-4, 4), st.booleans()), min_size=1))
def test_no_threshold_is_more_accurate_than_the_chosen_one(examples):
    scores, truths = np.array([float(score) for score, _ in examples]), np.array([truth for _, truth in examples])
    best = max(((scores > cut) == truths).sum() for cut in np.arange(-4.5, 5))
    assert ((scores > best_threshold(scores, truths)) == truths).sum() == best


def test_each_relation_has_its_threshold_and_one_without_validation_the_global_one():
    truths = np.array([False, True, False, False, True])
    thresholds = fit_thresholds(LabelledScores(np.array([0, 0, 1, 1, 1]), np.array([0.0, 2, 10, 12, 20]), truths), 3)
    assert thresholds.tolist() == [1, 16, 16]
    test = LabelledScores(np.array([0, 1, 2, 2]), np.array([5.0, 5, 5, 17]), np.array([True, False, True, True]))
    assert accuracy(test, thresholds) == 0.75


def test_given_false_triples_are_classified_with_thresholds_from_validation(tmp_path):
    valid = [("a", "r", "d", 1), ("a", "r", "a", -1)]
    test = [("b", "r", "d", 1), ("b", "r", "a", 1), ("c", "r", "c", -1), ("a", "r", "b", -1), ("b", "r", "c", 1)]
    graph = prepare_splits(tmp_path, train=[("a", "r", "c"), ("d", "r", "b")], valid=valid, test=test)
    vectors = torch.tensor([["abcd".index(label) + 1.0] for label in entity_labels(graph)])
    # The threshold is 2.5, and the test scores are 8, 2, 9, 2 and 6.
    expected = {"accuracy": 3 / 5, "true": 3, "false": 2, "false_triples": "given"}
    assert evaluator(graph, vectors).split("test").figures["classification"] == expected


@pytest.mark.parametrize("largest_pool", [10_000, 8])
def test_generated_false_triples_are_plausible_and_unknown(graph, monkeypatch, largest_pool):
    monkeypatch.setattr(false_triples, "_LARGEST_POOL", largest_pool)
    triples, known = sample_split(graph, "test", 1000, 0), all_triples(graph)
    true, false = false_triples.generate_false_triples(graph, triples, KnownTriples(graph), seed=0)
    assert np.array_equal(true, triples)
    assert {tuple(changed) for changed in true != false} == {(True, False, False), (False, False, True)}
    for h, r, t in false.tolist():
        assert (h, r, t) not in known
        assert (h, r) in {triple[:2] for triple in known}
        assert (r, t) in {triple[1:] for triple in known}


def test_a_complete_relation_has_no_false_triples(tmp_path):
    graph = prepare_splits(
        tmp_path, train=[("a", "r", "x"), ("b", "r", "y")], valid=[("a", "r", "y")], test=[("b", "r", "x")]
    )
    assert evaluator(graph, torch.ones(4, 1)).split("test").figures["classification"] is None


@pytest.mark.parametrize("split", ["valid", "test"])
def test_a_file_of_held_out_triples_gets_the_figures_of_their_split(towns, tmp_path, split):
    """Neither the paths nor the re-ranker that rank a triple may have seen it."""
    file = write_tsv(tmp_path / "again.tsv", town_splits()[split] * 2)
    found, expected = kg_dist.evaluate(towns, file), towns.metrics[split]
    assert found["filtered"] == pytest.approx(expected["filtered"]) and found["unknown"] == 0


def test_a_true_triple_with_a_label_that_the_model_lacks_is_a_miss(trained, graph, tmp_path, caplog):
    test, expected = labelled(graph, "test"), trained.metrics["test"]["filtered"]
    strangers = [(f"stranger {n}", "in", "cluster 1") for n in range(len(test) - 1)] + [
        ("cluster 1", "?!", "cluster 2")
    ]
    found = kg_dist.evaluate(trained, write_tsv(tmp_path / "later.tsv", test + strangers))
    assert (found["triples"], found["unknown"], found["unseen"]) == (2 * len(test), len(test), len(test))
    for name in ("mrr", "hits@10"):
        assert found["filtered"][name] == pytest.approx(expected[name] / 2)
    assert "stranger" in caplog.text


def test_a_files_triples_filter_each_other(trained, graph, tmp_path):
    file = write_tsv(tmp_path / "later.tsv", [("cluster 1", "in", label) for label in entity_labels(graph)])
    assert kg_dist.evaluate(trained, file)["by_side"]["tail"]["mr"] == 1


def test_evaluation_refuses_foreign_triples_and_training_options(trained, tmp_path):
    with pytest.raises(kg_dist.UserError, match="label that the model lacks"):
        kg_dist.evaluate(trained, write_tsv(tmp_path / "other.tsv", [("x", "y", "z")]))
    with pytest.raises(kg_dist.UserError, match=r"model\.dim cannot change"):
        kg_dist.evaluate(trained, options={"model.dim": 8})


def test_a_hub_s_answers_are_not_listed_for_each_of_its_queries(prepare):
    graph = prepare([(f"member {n}", "is a", "class") for n in range(4000)], {"split.valid": 0, "split.test": 0})
    task = RankingTask(graph, graph.triple_part("train", 0), Group())
    tracemalloc.start()
    ranks = task.by_popularity()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 5_000_000 and (ranks.filtered == 1).all() and set(ranks.raw[:, 1]) == {2000.5}

"""The evaluation scope, in training and in evaluation."""

import math

import numpy as np
import polars as pl
import pytest
import torch
from helpers import as_evaluated, history, loss_of_one_query, resolved

import kg_dist
from kg_dist.config.parsing import build_config
from kg_dist.distributed.group import Group
from kg_dist.graph.queries import Queries
from kg_dist.sampling.negatives import Corrupted, TypedNegativeSampler
from kg_dist.training.step import Trainer

SCOPE = {"eval.relations": ["in"], "eval.side": "tail", "eval.candidate_type": "cluster"}


def test_the_kept_epoch_and_the_figures_follow_the_question(graph, tmp_path):
    run = kg_dist.train(graph.folder, out=tmp_path / "run", options=SCOPE | {"train.epochs": 4, "model.dim": 8})
    valid, test = run.metrics["valid"], run.metrics["test"]
    assert valid["filtered"]["mrr"] == max(epoch["valid_mrr"] for epoch in history(run))
    assert (list(test["by_relation"]), list(test["by_side"])) == (["in"], ["tail"])
    assert kg_dist.evaluate(run, ranks=tmp_path / "ranks.parquet") == test
    ranks, model = pl.read_parquet(tmp_path / "ranks.parquet"), as_evaluated(run)
    assert (len(ranks), ranks["head_rank"].count()) == (test["triples"], 0)
    assert (1 / ranks["tail_popularity_rank"]).mean() == pytest.approx(test["filtered"]["popularity_mrr"])
    for head, tail, rank in ranks.select("head", "tail", "tail_rank").rows():
        answers = model.predict(head=head, relation="in", candidate_type="cluster", include_known=True)
        assert answers.filter(tail=tail)["rank"].item() == rank
    assert kg_dist.evaluate(run, options={"eval.side": "both"})["triples"] == graph.triple_count("test")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"eval.relations": "inn"}, "Did you mean 'in'"),
        ({"eval.candidate_type": "Thing"}, "nearest are 'thing'"),
        (SCOPE | {"eval.side": "head"}, "No validation triple fits"),
        ({"train.question_weight": 2}, "Name them there"),
    ],
)
def test_a_question_without_answers_is_refused_before_training(graph, tmp_path, options, words):
    with pytest.raises(kg_dist.UserError, match=words):
        kg_dist.train(graph.folder, out=tmp_path / "run", options=options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("corruption", ["shared", "unif"])
def test_typed_negatives_have_the_answers_type(graph, corruption):
    config = resolved(graph, {"train.typed_negatives": 0.5, "train.corruption": corruption, "train.negatives": 12})
    types = graph.entity_types[1]
    batch = TypedNegativeSampler(config, types, graph.relation_counts()).corrupt(graph.triple_part("train", 0), 0)
    is_typed = batch.types >= 0
    assert 0.4 < is_typed.mean() < 0.6 and (batch.types == types[batch.queries.answers])[is_typed].all()
    if corruption == "shared":
        assert len(set(batch.negatives)) == 12 and set(types[batch.negatives]) == set(types)
    else:
        assert (types[batch.negatives] == batch.types[:, None]).all(axis=1)[is_typed].all()


@pytest.mark.parametrize(
    ("wanted", "negatives", "others"),
    [
        (0, [2, 3, 4], 6 / 2 * (math.exp(0.5) + math.exp(-1))),
        (-1, [2, 3, 4], 6 / 2 * (math.exp(0.5) + math.exp(-1)) + 20 * math.exp(0)),
        (0, [[2, 3]], 6 / 2 * (math.exp(0.5) + math.exp(-1))),
    ],
)
def test_a_typed_softmax_stands_for_all_of_the_type_and_a_chosen_relation_weighs_more(wanted, negatives, others):
    """Entity 0 asks for entity 1. There are 6 entities of their type, and 20 of entity 4's."""
    options = {"model.encoder": "plain", "model.dim": 1, "train.typed_negatives": 1, "train.own_negative": False}
    options |= {"train.corruption": "shared" if np.ndim(negatives) == 1 else "unif"}
    config = build_config(options | {"train.negatives": np.shape(negatives)[-1]})
    sampler = TypedNegativeSampler(config, np.array([0] * 4 + [1] * 20 + [0] * 2), np.array([[1, 1, 1]]))
    drawn = Corrupted(Queries(*np.array([[0], [0], [1]])), np.array(negatives), np.array([wanted]))
    columns = {"logq_corrections": sampler.logq_corrections(drawn), "weights": torch.tensor([3.0])}
    columns |= {"wanted_types": torch.tensor([wanted]), "negative_types": torch.tensor(negatives) // 4}
    loss = loss_of_one_query(config, [1.0, 2, 0.5, -1, 0], negatives, **columns)
    assert loss == pytest.approx(3 * (math.log(math.exp(2) + others) - 2))


def test_both_queries_of_a_chosen_relation_get_its_weight(graph):
    config, triples = (
        resolved(graph, {"eval.relations": "in", "train.question_weight": 3}),
        graph.triple_part("train", 0),
    )
    labels = graph.relations["label"].take(triples[:, 1].repeat(2)).to_pylist()
    weights = Trainer(config, graph, Group()).loader.batch(triples, 0).weights
    assert weights.tolist() == [3 if label == "in" else 1 for label in labels]

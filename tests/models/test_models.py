"""One suite, which every pair of encoder and scorer inherits."""

import itertools
import shutil

import numpy as np
import pytest
import torch
from formulas import expected_score
from helpers import against_all, build_scorer, entity_labels, history, labelled, settled

import kg_dist
from kg_dist.config.parsing import choices
from kg_dist.config.registry import SCORERS
from kg_dist.distributed.group import Group
from kg_dist.training.dense_optimiser import DenseOptimiser
from kg_dist.training.learner import Learner


class PairSuite:
    encoder: str
    scorer: str
    floats: int

    @classmethod
    def options(cls, more=None):
        return {"model.encoder": cls.encoder, "model.scorer": cls.scorer, "model.dim": 16} | (more or {})

    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, graph, tmp_path_factory):
        options = cls.options({"train.epochs": 40, "train.lr": 0.03})
        return kg_dist.train(graph.folder, out=tmp_path_factory.mktemp("run"), options=options)

    def random_scorer(self, graph, more):
        config = settled(graph, self.options({"model.scale": 1.5, **more}))
        scorer = build_scorer(config, graph.relation_counts()).eval().requires_grad_(False)
        torch.manual_seed(0)
        for parameter in scorer.parameters():
            parameter.normal_()
        return config, scorer, torch.randn(5, self.floats)

    def test_both_directions_follow_the_formula(self, graph):
        config, scorer, vectors = self.random_scorer(graph, {"model.reciprocal": False})
        relations = torch.tensor([2, 0, 1, 2, 2])
        tails = against_all(scorer, vectors, relations, vectors)
        heads = against_all(scorer, vectors, relations + 3, vectors)
        for (query, relation), other in itertools.product(enumerate(relations.tolist()), range(5)):
            anchor, candidate = vectors[query].numpy(), vectors[other].numpy()
            expected = [
                expected_score(config, scorer, h, relation, t) for h, t in itertools.permutations([anchor, candidate])
            ]
            assert [tails[query, other], heads[query, other]] == pytest.approx(expected, rel=1e-4, abs=1e-4)

    @pytest.mark.parametrize("reciprocal", [False, True])
    def test_listed_shared_and_whole_scores_agree(self, graph, reciprocal):
        _, scorer, vectors = self.random_scorer(graph, {"model.reciprocal": reciprocal})
        relation_ids = torch.tensor([5, 0, 3, 1, 5])
        scores = scorer(vectors, relation_ids, vectors, torch.arange(5).expand(5, -1), vectors)
        torch.testing.assert_close(scores.listed, scores.shared, rtol=1e-4, atol=1e-4)
        relations, tails = relation_ids % 3, vectors.flip(0)
        forwards = against_all(scorer, vectors, relations, tails).diagonal()
        backwards = against_all(scorer, tails, relations + 3, vectors).diagonal()
        assert torch.allclose(forwards, backwards, atol=1e-3) != reciprocal
        whole = scorer.whole_triples(vectors, relations, tails)
        torch.testing.assert_close(whole, (forwards + backwards) / 2, rtol=1e-4, atol=1e-4)

    @pytest.mark.parametrize("corruption", choices("train.corruption"))
    @pytest.mark.parametrize("loss", choices("train.loss"))
    def test_every_loss_and_corruption_descends_and_moves_every_parameter(self, graph, loss, corruption):
        more = {"train.loss": loss, "train.corruption": corruption, "transparse.warm_epochs": 0}
        learner = Learner(settled(graph, self.options(more)), graph, Group())
        learner.initialise()
        learner.begin_epoch(1)
        parameters = [learner.table.rows, *learner.model.scorer.parameters()]
        before = [parameter.clone() for parameter in parameters]
        losses = [
            learner.step(learner.loader.batch(graph.triple_part("train", 0)[:32], 0), 0.005).item() for _ in range(4)
        ]
        assert losses[-1] < losses[0]
        assert not any(map(torch.equal, before, parameters))

    def test_it_learns_with_its_defaults(self, run):
        # Guessing scores about 0.07. DistMult is symmetric, so it cannot tell the next cluster from the one before.
        assert run.metrics["test"]["filtered"]["mrr"] > (0.3 if self.scorer == "distmult" else 0.5)
        assert history(run)[-1]["loss"] < history(run)[0]["loss"]

    def test_the_saved_model_evaluates_as_the_trained_one(self, run):
        assert kg_dist.evaluate(run) == run.metrics["test"]

    def test_a_moved_models_predictions_give_the_reported_ranks(self, run, graph, tmp_path):
        model = kg_dist.load(shutil.copytree(run.folder / "model", tmp_path / "elsewhere"))
        ranks = []
        for head, relation, tail in labelled(graph, "test"):
            for side, answer, question in (("tail", tail, {"head": head}), ("head", head, {"tail": tail})):
                answers = model.predict(relation=relation, **question, k=1000, include_known=True)
                rivals = [row[side] for row in answers.to_dicts() if row[side] == answer or not row["known"]]
                ranks.append(rivals.index(answer) + 1)
        assert np.mean(1 / np.array(ranks)) == pytest.approx(run.metrics["test"]["filtered"]["mrr"], abs=1e-3)

    def test_vectors_have_their_size_and_length(self, run, graph):
        vectors = kg_dist.load(run).vectors(entity_labels(graph))
        assert vectors.shape == (graph.entity_count, self.floats)
        if SCORERS[self.scorer].is_distance:
            assert np.linalg.norm(vectors, axis=1).max() <= 1 + 1e-5
        if self.encoder == "router":
            parts = np.linalg.norm(vectors.reshape(-1, 4), axis=1)
            np.testing.assert_allclose(parts, 0.5 if SCORERS[self.scorer].is_distance else 1, rtol=1e-5)


class TestRouterDistMult(PairSuite):
    encoder, scorer, floats = "router", "distmult", 16


class TestRouterSimplE(PairSuite):
    encoder, scorer, floats = "router", "simple", 32


class TestRouterQuatE(PairSuite):
    encoder, scorer, floats = "router", "quate", 64


class TestRouterComplEx(PairSuite):
    encoder, scorer, floats = "router", "complex", 32


class TestRouterTransE(PairSuite):
    encoder, scorer, floats = "router", "transe", 16


class TestRouterTranSparse(PairSuite):
    encoder, scorer, floats = "router", "transparse", 16


class TestPlainDistMult(PairSuite):
    encoder, scorer, floats = "plain", "distmult", 16


class TestPlainSimplE(PairSuite):
    encoder, scorer, floats = "plain", "simple", 32


class TestPlainQuatE(PairSuite):
    encoder, scorer, floats = "plain", "quate", 64


class TestPlainComplEx(PairSuite):
    encoder, scorer, floats = "plain", "complex", 32


class TestPlainTransE(PairSuite):
    encoder, scorer, floats = "plain", "transe", 16


class TestPlainTranSparse(PairSuite):
    encoder, scorer, floats = "plain", "transparse", 16


def test_every_pair_has_joined_the_suite():
    joined = {(suite.encoder, suite.scorer) for suite in PairSuite.__subclasses__()}
    assert joined == set(itertools.product(choices("model.encoder"), choices("model.scorer")))


@pytest.mark.parametrize(("is_adaptive", "peer"), [(True, torch.optim.Adam), (False, torch.optim.SGD)])
def test_the_relations_optimiser_steps_like_torchs_own(is_adaptive, peer):
    start, *gradients = torch.randn(6, 3, 4, generator=torch.Generator().manual_seed(0))
    ours, theirs = torch.nn.Parameter(start.clone()), torch.nn.Parameter(start.clone())
    optimiser, reference = DenseOptimiser([ours], is_adaptive), peer([theirs], lr=0.1)
    for gradient in gradients:
        ours.grad, theirs.grad = gradient.clone(), gradient * 2
        optimiser.step(0.1, gradient_factor=2)
        reference.step()
    torch.testing.assert_close(ours, theirs)

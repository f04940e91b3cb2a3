"""One suite, which every pair of encoder and scorer inherits: the built-in ones, and the example's."""

import itertools
import shutil

import numpy as np
import pytest
import torch
from formulas import expected_score
from helpers import against_all, as_evaluated, build_scorer, entity_labels, history, labelled, resolved

import kg_dist
from kg_dist.config.parsing import choices
from kg_dist.config.registry import SCORERS
from kg_dist.distributed.group import Group
from kg_dist.training.step import Trainer


class PairSuite:
    encoder: str
    scorer: str
    floats: int
    can_invert = True

    @classmethod
    def options(cls, more=None):
        return {"model.encoder": cls.encoder, "model.scorer": cls.scorer, "model.dim": 16} | (more or {})

    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, graph, tmp_path_factory):
        options = cls.options({"train.epochs": 40, "train.lr": 0.03})
        return kg_dist.train(graph.folder, out=tmp_path_factory.mktemp("run"), options=options)

    def random_scorer(self, graph, more):
        config = resolved(graph, self.options({"model.scale": 1.5, **more}))
        scorer = build_scorer(config, graph.relation_counts()).eval().requires_grad_(False)
        torch.manual_seed(0)
        for parameter in scorer.parameters():
            parameter.normal_()
        return config, scorer, torch.randn(5, self.floats)

    @pytest.mark.parametrize("norm", [1, 2])
    def test_both_directions_follow_the_formula(self, graph, norm):
        options = {"model.reciprocal": not self.can_invert, "transparse.norm": norm}
        config, scorer, vectors = self.random_scorer(graph, options)
        relations = torch.tensor([2, 0, 1, 2, 2])
        tails = against_all(scorer, vectors, relations, vectors)
        heads = against_all(scorer, vectors, relations + 3, vectors)
        for (query, relation), other in itertools.product(enumerate(relations.tolist()), range(5)):
            anchor, candidate = vectors[query].numpy(), vectors[other].numpy()
            backwards = (candidate, relation, anchor) if self.can_invert else (anchor, relation + 3, candidate)
            expected = [
                expected_score(config, scorer, *triple) for triple in ((anchor, relation, candidate), backwards)
            ]
            assert [tails[query, other], heads[query, other]] == pytest.approx(expected, rel=1e-4, abs=1e-4)

    @pytest.mark.parametrize("reciprocal", [False, True])
    def test_listed_shared_and_whole_scores_agree(self, graph, reciprocal):
        if not reciprocal and not self.can_invert:
            with pytest.raises(kg_dist.UserError, match=r"Use model\.reciprocal=true"):
                self.random_scorer(graph, {"model.reciprocal": False})
            return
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
        trainer = Trainer(resolved(graph, self.options(more)), graph, Group())
        trainer.initialise()
        trainer.begin_epoch(1)
        parameters = [trainer.table.rows, *trainer.model.parameters()]
        before = [parameter.clone() for parameter in parameters]
        losses = [
            trainer.step(trainer.loader.batch(graph.triple_part("train", 0)[:32], 0), 0.005).item() for _ in range(4)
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
        model = as_evaluated(shutil.copytree(run.folder / "model", tmp_path / "elsewhere"))
        ranks = []
        for head, relation, tail in labelled(graph, "test"):
            for side, answer, query in (("tail", tail, {"head": head}), ("head", head, {"tail": tail})):
                answers = model.predict(relation=relation, **query, k=1000, include_known=True)
                listed = [row[side] for row in answers.to_dicts() if row[side] == answer or not row["known"]]
                ranks.append(listed.index(answer) + 1)
        assert np.mean(1 / np.array(ranks)) == pytest.approx(run.metrics["test"]["filtered"]["mrr"], abs=1e-3)

    def test_vectors_have_their_size_and_length(self, run, graph):
        vectors = kg_dist.load(run).vectors(entity_labels(graph))
        assert vectors.shape == (graph.entity_count, self.floats)
        if SCORERS[self.scorer].is_distance and self.encoder in ("router", "plain"):
            assert np.linalg.norm(vectors, axis=1).max() <= 1 + 1e-5
        if self.encoder == "router":
            components, length = np.linalg.norm(vectors.reshape(-1, 4), axis=1), (4 / self.floats) ** 0.5
            np.testing.assert_allclose(components, length if SCORERS[self.scorer].is_distance else 1, rtol=1e-5)

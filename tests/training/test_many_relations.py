"""TranSparse on a graph in which a batch has few of the relations."""

import pytest
import torch
from helpers import parameters

import kg_dist
from kg_dist.training import step as trainer

OPTIONS = {"model.scorer": "transparse", "model.encoder": "plain", "model.dim": 8, "transparse.warm_epochs": 1}
OPTIONS |= {"train.epochs": 3, "rules.enabled": False, "eval.every": 9}


@pytest.mark.parametrize(
    "more",
    [
        {"train.optimiser": "sgd", "train.batch_size": 2},
        {"train.optimiser": "sgd", "train.batch_size": 8, "train.loss": "softmax", "cluster.kernels": "eager"},
        {"train.batch_size": 4096, "transparse.matrices": "share"},  # Adam is the same only if every batch has all.
    ],
)
def test_training_a_batch_s_own_matrices_equals_training_all(graph, tmp_path, monkeypatch, more):
    whole = kg_dist.train(graph.folder, out=tmp_path / "whole", options=OPTIONS | more)
    monkeypatch.setattr(trainer, "MANY_RELATIONS", 0)
    by_parts = kg_dist.train(graph.folder, out=tmp_path / "parts", options=OPTIONS | more)
    torch.testing.assert_close(parameters(by_parts), parameters(whole))


def test_a_step_s_gradient_is_no_larger_than_its_own_matrices(prepare, tmp_path, monkeypatch):
    rows = [(f"a{n % 50}", f"r{n}", f"b{n % 70}") for n in range(trainer.MANY_RELATIONS + 1)]
    graph = prepare(rows, {"input.columns": [0, 1, 2]})
    sizes, step = [], trainer.DenseOptimiser.step_on_part

    def measured(optimiser, part, rate):
        sizes.append((len(part.values.grad) / len(part.parameter), part.parameter.grad))
        step(optimiser, part, rate)

    monkeypatch.setattr(trainer.DenseOptimiser, "step_on_part", measured)
    kg_dist.train(graph.folder, out=tmp_path, options=OPTIONS | {"train.batch_size": 20, "train.epochs": 2})
    assert len(sizes) > 90 and all(share < 0.02 and whole is None for share, whole in sizes)

import itertools

import numpy as np
import pytest
import torch
from formulas import dense_matrix, expected_score
from helpers import against_all, build_scorer, history, resolved
from hypothesis import given
from hypothesis import strategies as st

import kg_dist
from kg_dist.config.parsing import build_config
from kg_dist.distributed.group import Group
from kg_dist.models.sparse_matrices import SparseMatrices
from kg_dist.ops.sparsity import band_pattern, non_zero_count, scattered_pattern
from kg_dist.training.step import Trainer

COUNTS = np.array([[8, 2, 4], [2, 1, 2]])
VARIANTS = list(itertools.product(["share", "separate"], ["structured", "unstructured"], [1, 2]))


def scorer_with(**options):
    options = {f"transparse.{key}": value for key, value in options.items()}
    config = build_config({"model.scorer": "transparse", "model.dim": 8, "model.reciprocal": False} | options)
    return config, build_scorer(config, COUNTS)


@pytest.mark.parametrize(("theta", "dim", "count"), [(0.7, 20, 120), (0.9, 100, 1000), (0.99, 20, 20), (0, 5, 25)])
def test_the_number_of_non_zeros(theta, dim, count):
    assert non_zero_count(theta, dim) == count


def test_a_band_grows_outwards_in_mirrored_pairs():
    cells = np.zeros(16, dtype=int)
    cells[band_pattern(1 - 13 / 16, 4)] = 1
    assert cells.reshape(4, 4).tolist() == [[1, 1, 1, 0], [1, 1, 1, 0], [1, 1, 1, 1], [0, 0, 1, 1]]


@given(theta=st.floats(0, 1), dim=st.integers(1, 24))
def test_a_pattern_holds_the_diagonal_and_the_right_number_of_cells(theta, dim):
    count = non_zero_count(theta, dim)
    for pattern, sizes in (
        (scattered_pattern(theta, dim, 0, 0), {count}),
        (band_pattern(theta, dim), {count, count - 1}),
    ):
        assert len(set(pattern)) == len(pattern) in sizes
        assert set(range(0, dim * dim, dim + 1)) <= set(pattern) <= set(range(dim * dim))


def test_scattering_follows_the_seed_and_the_matrix():
    patterns = [tuple(scattered_pattern(0.5, 8, seed, matrix)) for seed, matrix in ((0, 0), (0, 0), (1, 0), (0, 1))]
    assert patterns[0] == patterns[1]
    assert len(set(patterns)) == 3


@pytest.mark.parametrize(("matrices", "sizes"), [("share", [32, 8]), ("separate", [16, 8, 32, 16])])
def test_only_non_zeros_are_stored_and_they_start_as_the_identity(matrices, sizes):
    _, scorer = scorer_with(matrices=matrices, theta_min=0.5)
    assert scorer.matrices.offsets.diff().tolist() == sizes
    assert scorer.matrices.values.shape == (sum(sizes),)
    assert all(np.array_equal(dense_matrix(scorer, index), np.eye(8)) for index in range(len(sizes)))


@pytest.mark.parametrize(("matrices", "pattern", "norm"), VARIANTS)
def test_every_variant_follows_the_formula(matrices, pattern, norm):
    config, scorer = scorer_with(matrices=matrices, pattern=pattern, norm=norm, theta_min=0.2)
    torch.manual_seed(0)
    scorer.requires_grad_(False).matrices.values.normal_()
    heads, tails, relations = torch.randn(7, 8), torch.randn(7, 8), torch.tensor([0, 1, 0, 0, 0, 0, 1])
    triples = zip(heads.numpy(), relations.tolist(), tails.numpy(), strict=True)
    expected = pytest.approx([expected_score(config, scorer, *triple) for triple in triples], rel=1e-4)
    assert scorer.whole_triples(heads, relations, tails).tolist() == expected
    assert against_all(scorer, heads, relations, tails).diagonal().tolist() == expected
    assert against_all(scorer, tails, relations + 2, heads).diagonal().tolist() == expected


@given(chosen=st.lists(st.integers(0, 3), max_size=60))
def test_projecting_equals_a_matrix_per_query(kernels, chosen):
    torch.manual_seed(0)
    matrices = SparseMatrices([scattered_pattern(0.5, 4, 0, index) for index in range(4)], 4)
    matrices.values.data.normal_()
    vectors, chosen = torch.randn(len(chosen), 3, 4, requires_grad=True), torch.tensor(chosen, dtype=torch.int64)
    results = [
        kernels.project(vectors, matrices.non_zeros, chosen),
        vectors @ matrices.dense(torch.arange(4))[chosen].mT,
    ]
    gradients = [torch.autograd.grad(result.square().sum(), [vectors, matrices.values]) for result in results]
    torch.testing.assert_close((results[0], gradients[0]), (results[1], gradients[1]), rtol=1e-4, atol=1e-4)


def test_only_projections_longer_than_one_are_penalised():
    _, scorer = scorer_with(penalty=0.5)
    scorer.matrices.values.data *= 2
    first = torch.eye(8)[:1]
    scores = scorer(first, torch.tensor([0]), 0.25 * first, torch.tensor([[0]]))
    assert scores.penalty.item() == pytest.approx(0.5 * (2 - 1))


def test_pretraining_is_transe_and_lengths_stay_within_one(graph):
    trainers = []
    for scorer in ("transe", "transparse"):
        options = {"model.encoder": "plain", "model.scorer": scorer, "model.dim": 8, "transparse.warm_epochs": 1}
        trainers.append(trainer := Trainer(resolved(graph, options), graph, Group()))
        trainer.initialise()
        trainer.begin_epoch(1)
        for step in range(5):
            trainer.step(trainer.loader.batch(graph.triple_part("train", 0), step), rate=0.5)
    transe, transparse = trainers
    assert torch.equal(transe.table.rows, transparse.table.rows)
    assert np.array_equal(dense_matrix(transparse.model.scorer, 0), np.eye(8))
    for vectors in (transparse.table.rows, transparse.model.scorer.relations):
        assert vectors.norm(dim=1).max().item() == pytest.approx(1)


def test_the_kept_model_is_never_from_pretraining(graph, tmp_path):
    # Matrices at this rate ruin what TransE has learned.
    options = {"model.encoder": "plain", "model.scorer": "transparse", "model.dim": 8, "train.epochs": 9}
    options |= {"transparse.warm_epochs": 8, "train.relation_lr_factor": 1000, "train.lr_decay": 0}
    run = kg_dist.train(graph.folder, out=tmp_path, options=options)
    *warm, last = (record["valid_mrr"] for record in history(run))
    assert max(warm) > last
    assert run.metrics["best_epoch"] == 9

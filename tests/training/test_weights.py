"""Weights, from the file to the loss and the neighbours."""

import math

import numpy as np
import pytest
import torch
from helpers import clustered_triples, entity_labels, loss_of_one_query, parameters, tables

import kg_dist
from kg_dist.config import defaults
from kg_dist.config.parsing import build_config
from kg_dist.ops.choice import takes_fused_softmax

ROWS = clustered_triples(4, 3)
# One batch of everything, under plain gradient descent.
WHOLE = {"split.valid": 0, "split.test": 0, "train.batch_size": 999, "train.epochs": 2, "train.optimiser": "sgd"}
WHOLE |= {"model.dim": 16, "model.dropout": 0, "model.relation_dropout": 0, "rules.enabled": False, "train.lr": 0.002}
WHOLE |= {"router.components": 2, "router.neighbour_weight": 1, "model.query_bias": False, "train.negatives": 7}
SPARSE = {"model.scorer": "transparse", "transparse.warm_epochs": 0, "train.corruption": "shared"}


@pytest.mark.parametrize(
    "options",
    [{}, {"cluster.kernels": "eager"}, {"train.loss": "bce"}, {"train.filtered_negatives": True}, SPARSE],
    ids=str,
)
def test_a_weight_trains_as_so_many_copies(tmp_path, options):
    weighted = [(*row, n % 3) for n, row in enumerate(ROWS)]
    copies = [row[:3] for row in weighted for _ in range(row[3])]
    found, expected, once = (
        parameters(kg_dist.run(rows, out=tmp_path / name, options=WHOLE | options | more))
        for name, rows, more in (
            ("weighted", weighted, {"input.weight": 3}),
            ("copies", copies, {"input.duplicates": "keep"}),
            ("once", copies, {}),
        )
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
    assert (found[0] - once[0]).abs().max() > 1e-3


def test_the_fused_softmax_takes_weights_and_masks(kernels):
    options = {
        "model.encoder": "plain",
        "model.dim": 1,
        "model.scale": 1,
        "model.dropout": 0,
        "model.relation_dropout": 0,
    }
    config = defaults.for_training(build_config(options | {"train.filtered_negatives": True}), 10, 1000)
    columns = {"logq_corrections": torch.zeros(3), "weights": torch.tensor([2.5])}
    columns |= {"is_known": torch.tensor([[True, False, True, False]])}
    columns |= {"wanted_types": torch.tensor([1]), "negative_types": torch.tensor([1, 1, 2])}
    loss = loss_of_one_query(config, [1.0, 2, 3, 4, 5], [2, 3, 4], kernels, **columns)
    assert takes_fused_softmax(config) and loss == pytest.approx(2.5 * math.log(1 + math.e))


def test_neighbours_are_drawn_in_proportion_to_their_weights(prepare):
    rows = [(f"hub {hub}", "r", end, weight) for hub in range(2000) for end, weight in (("a", 6), ("b", 3), ("c", 1))]
    graph = prepare(rows, {"input.weight": 3, "split.valid": 0, "split.test": 0})
    labels, lists = entity_labels(graph), graph.neighbour_part(0)["neighbours"].to_pylist()
    firsts = [labels[ends[0]] for label, ends in zip(labels, lists, strict=True) if label.startswith("hub")]
    assert [firsts.count(end) / 2000 for end in "abc"] == pytest.approx([0.6, 0.3, 0.1], abs=0.03)


def test_the_heaviest_triple_between_two_entities_is_their_link(prepare):
    rows = [
        (f"a{n}", relation, f"b{n}", weight) for n in range(20) for relation, weight in (("light", 1), ("heavy", 2))
    ]
    graph = prepare(rows, {"input.weight": 3, "split.valid": 0, "split.test": 0})
    assert set(
        graph.relations["label"].take(np.concatenate(graph.neighbour_part(0)["relations"].to_pylist())).to_pylist()
    ) == {"heavy"}


def test_equal_weights_give_the_same_neighbours_but_another_fingerprint(prepare):
    plain, even, other = prepare(ROWS), *(prepare([(*row, w) for row in ROWS], {"input.weight": 3}) for w in (3, 4))
    lists = [{name: table for name, table in tables(g).items() if name.parts[0] == "neighbours"} for g in (plain, even)]
    assert lists[0] == lists[1]
    assert len({graph.fingerprint for graph in (plain, even, other)}) == 3

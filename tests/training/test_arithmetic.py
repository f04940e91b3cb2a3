"""What a run says of its arithmetic."""

import pytest
import torch
from helpers import resolved

from kg_dist.distributed.group import Group
from kg_dist.ops import catalogue, choice
from kg_dist.training.diagnostics.arithmetic import describe_arithmetic
from kg_dist.training.step import Trainer

NEEDED = ["route", "sampled_softmax", "update_rows"]


@pytest.mark.parametrize(
    ("faulty", "options", "kernels", "unfused"),
    [
        ([], {}, "fused", []),
        (["route", "update_rows"], {}, "mixed", ["route", "update_rows"]),
        (NEEDED, {}, "eager", []),
        ([], {"cluster.kernels": "eager"}, "eager", []),
        ([], {"model.dim": 4096, "router.components": 4, "router.neighbours": 8}, "fused", []),
        ([], {"model.dim": 4096, "router.components": 4, "router.neighbours": 9}, "mixed", ["route"]),
    ],
)
def test_the_kernels_that_a_gpu_left_to_plain_torch_are_named(graph, monkeypatch, faulty, options, kernels, unfused):
    monkeypatch.setattr(catalogue, "gpu_kernels", catalogue.cpu_kernels)
    monkeypatch.setattr(choice, "fault", lambda kernels, name, *_: "differs" if name in faulty else None)
    monkeypatch.setattr(
        "kg_dist.training.step.choose_kernels", lambda config, _: choice.choose_kernels(config, torch.device("cuda"))
    )
    found = describe_arithmetic(Trainer(resolved(graph, options), graph, Group()))
    assert found == {"kernels": kernels, "unfused": unfused, "precision": "float32", "captured": False}


def test_one_worker_without_kernels_makes_them_mixed(graph):
    trainer = Trainer(resolved(graph, {}), graph, Group())
    trainer.is_fused_by_worker.append(dict.fromkeys(NEEDED, False))
    assert [describe_arithmetic(trainer)[key] for key in ("kernels", "unfused")] == ["mixed", NEEDED]


@pytest.mark.parametrize(("scorer", "precision"), [("distmult", "bfloat16"), ("transe", "float32")])
def test_the_precision_is_that_of_the_products_that_ran(graph, scorer, precision):
    config = resolved(graph, {"model.scorer": scorer, "cluster.precision": "bfloat16"})
    assert describe_arithmetic(Trainer(config, graph, Group()))["precision"] == precision

"""The GPU path, as far as it can be tested without a GPU."""

import importlib.util
import json

import pytest
import torch
from helpers import run_script, settled
from kernel_cases import config_of

import kg_dist
from kg_dist.config.parsing import choices
from kg_dist.distributed.group import Group
from kg_dist.ops import catalogue, checks, choice
from kg_dist.ops.catalogue import EAGER, cpu_kernels
from kg_dist.training import self_check
from kg_dist.training.learner import Learner

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
CPU = torch.device("cpu")


@needs_triton
def test_the_kernels_equal_their_formulas_in_tritons_interpreter():
    assert run_script("kernel_cases.py", "triton", TRITON_INTERPRET=1).returncode == 0


@needs_triton
@pytest.mark.parametrize("capability", [80, 90])
def test_the_kernels_compile(capability):
    compiled = set(run_script("kernel_cases.py", capability).stdout.split())
    assert compiled == {"route_forward", "route_backward", "weigh_row", "update_row", "multiply", "measure"}


@needs_triton
@pytest.mark.parametrize("scorer", choices("model.scorer"))
@pytest.mark.parametrize("encoder", choices("model.encoder"))
def test_a_step_never_reads_from_its_device(graph, monkeypatch, encoder, scorer):
    """A tensor on the meta device has no values, so whatever would wait for a GPU raises an error."""
    monkeypatch.setattr("triton.runtime.jit.JITFunction.run", lambda *arguments, **named: None)
    monkeypatch.setattr(choice, "fault", lambda *arguments: None)
    monkeypatch.setattr(Group, "wait_for_all", lambda group: None)  # At start-up.
    options = {"model.encoder": encoder, "model.scorer": scorer, "model.dim": 8, "cluster.precision": "bfloat16"}
    learner = Learner(settled(graph, options), graph, Group(device=torch.device("meta")))
    learner.begin_epoch(1000)
    losses = [
        learner.step(batch, 0.1)
        for batch in learner.loader.batches(map(graph.training_part, range(graph.partitions)), 0)
    ]
    assert [loss.device.type for loss in losses] == ["meta"] * graph.partitions


def nearly_right(*arguments):
    return EAGER.route(*arguments) * 1.01


def wrong_gradient(*arguments):
    return 2 * EAGER.route(*arguments) - EAGER.route(*arguments).detach()


def failing(*arguments):
    raise RuntimeError("at 3:4\nno C compiler")


@pytest.mark.parametrize(
    ("route", "words"),
    [
        (nearly_right, "differs from its formula by 0.01"),
        (wrong_gradient, "differs from its formula by 1"),
        (lambda *arguments: EAGER.route(*arguments) * torch.nan, "differs from its formula by nan"),
        (failing, "failed (RuntimeError: no C compiler)"),
    ],
)
def test_a_faulty_kernel_alone_falls_back_with_a_warning(monkeypatch, route, words):
    monkeypatch.setattr(catalogue, "gpu_kernels", lambda: cpu_kernels()._replace(route=route))
    monkeypatch.setattr(choice, "fault", lambda kernels, name, config, device: checks.fault(kernels, name, config, CPU))
    kernels, warnings = choice.choose_kernels(config_of({}), torch.device("cuda"))
    assert warnings == [f"The GPU kernel route {words}. Plain torch takes its place."]
    assert (kernels.route, kernels.update_rows) == (EAGER.route, cpu_kernels().update_rows)


def test_without_triton_a_run_warns_and_goes_on(graph, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(catalogue, "gpu_kernels", lambda: importlib.import_module("no_triton"))
    monkeypatch.setattr(
        "kg_dist.training.learner.choose_kernels", lambda config, _: choice.choose_kernels(config, torch.device("cuda"))
    )
    run = kg_dist.train(graph.folder, out=tmp_path, options={"train.epochs": 1})
    assert run.metrics["kernels"] == "eager"
    assert any(record.levelname == "WARNING" and "need Triton" in record.message for record in caplog.records)


def test_the_self_check_passes_and_times_routing_and_steps(cli, graph, monkeypatch):
    monkeypatch.setattr(self_check, "TURNS", 1)
    outcome = cli("self-check", graph.folder, "model.dim=8", "cluster.gpu=false", "--format", "json")
    findings = {finding["check"]: finding for finding in json.loads(outcome.out)}
    assert outcome.status == 0
    assert findings["kernel route"]["passed"] and findings["loss of 20 steps"]["passed"]
    for timed in ("routing, forward and backward", "whole step, with sampling"):
        assert "times the speed of plain torch" in findings[timed]["result"]


def test_the_self_check_fails_on_a_wrong_kernel(cli, monkeypatch):
    monkeypatch.setattr(self_check, "fused_kernels", lambda device: EAGER._replace(route=nearly_right))
    outcome = cli("self-check", "model.dim=8")
    assert outcome.status == 1 and "differs from its formula" in outcome.out


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs no GPU")
def test_the_self_check_says_when_there_is_no_gpu(cli):
    outcome = cli("self-check", "cluster.gpu=true")
    assert outcome.status == 2 and "sees no GPU" in outcome.err

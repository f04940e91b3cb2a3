"""The GPU path, as far as it can be tested without a GPU."""

import importlib.util
import json

import pytest
import torch
from helpers import resolved, run_script
from kernel_cases import config_of
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import kg_dist
from kg_dist.config.parsing import choices
from kg_dist.distributed.group import Group
from kg_dist.ops import catalogue, checks, choice
from kg_dist.ops.catalogue import EAGER, cpu_kernels
from kg_dist.training.diagnostics import self_check
from kg_dist.training.gpu.captured_step import CapturedStep
from kg_dist.training.step import Trainer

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


@pytest.fixture
def on_meta(graph, monkeypatch):
    """A tensor on the meta device has no values, so whatever would wait for a GPU raises an error."""
    monkeypatch.setattr("triton.runtime.jit.JITFunction.run", lambda *arguments, **named: None)
    monkeypatch.setattr(choice, "fault", lambda *arguments: None)

    def build(options):
        config = resolved(graph, {"model.dim": 8, "cluster.precision": "bfloat16", "cluster.gpu": True} | options)
        trainer = Trainer(config, graph, Group(device=torch.device("meta")))
        trainer.begin_epoch(1000)
        return config, trainer

    return build


class HostTensors(TorchDispatchMode):
    """Notes the operations that take a tensor from the host. A replay would not see its later values."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        if any(isinstance(each, torch.Tensor) and each.is_cpu for each in tree_leaves((arguments, named))):
            self.found.append(function)
        is_without_meta_kernel = function is torch.ops.aten._fused_adam_.tensor_lr
        return None if is_without_meta_kernel else function(*arguments, **(named or {}))


def assert_needs_no_host(graph, config, trainer):
    step = CapturedStep(config, graph, trainer, trainer.loader, trainer.row_optimiser, None, 2**30)
    ((_, inputs),) = step.inputs([(0, graph.training_part(0))])
    with HostTensors() as watch:
        step._step(inputs)
    assert not watch.found


@needs_triton
@pytest.mark.parametrize("scorer", choices("model.scorer"))
@pytest.mark.parametrize("encoder", choices("model.encoder"))
def test_a_step_never_reads_from_its_device(graph, on_meta, encoder, scorer):
    config, trainer = on_meta({"model.encoder": encoder, "model.scorer": scorer})
    (batch,) = trainer.loader.batches([(0, graph.training_part(0))])
    assert trainer.step(batch, 0.1).is_meta
    assert_needs_no_host(graph, config, trainer)


@needs_triton
@pytest.mark.parametrize(
    "options",
    [
        {"router.resample": True, "eval.relations": ["in"], "train.question_weight": 2},
        {"train.typed_negatives": 0.5, "train.filtered_negatives": True, "train.loss": "bce"},
        {"model.scorer": "transparse", "train.loss": "softmax"},
        {"model.scorer": "transe", "train.corruption": "shared", "train.optimiser": "sgd"},
    ],
)
def test_a_step_of_fixed_shapes_needs_nothing_from_the_host(graph, on_meta, monkeypatch, options):
    monkeypatch.setattr("kg_dist.training.step.MANY_RELATIONS", 0)
    assert_needs_no_host(graph, *on_meta(options))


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
        "kg_dist.training.step.choose_kernels", lambda config, _: choice.choose_kernels(config, torch.device("cuda"))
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


def test_the_gpu_benchmark_runs_on_its_generated_graph():
    small = ["cluster.gpu=false", "train.batch_size=1000", "train.negatives=4", "model.dim=4"]
    assert "triples/s" in run_script("../benchmarks/gpu.py", "large", 1000, *small).stdout


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs no GPU")
def test_the_self_check_says_when_there_is_no_gpu(cli):
    outcome = cli("self-check", "cluster.gpu=true")
    assert outcome.status == 2 and "sees no GPU" in outcome.err

"""What only a real GPU can show.

These need neither Ray, Polars nor DGL. Without those, name a small prepared graph in KG_DIST_PREPARED, and run
`python -m pytest --noconftest tests/end_to_end/test_real_gpu.py`.
"""

import os
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing
from fixed_shapes import use_fixed_shapes
from helpers import history, parameters, resolved
from kernel_cases import assert_all
from tiny_encoder import write_encoder

import kg_dist
from kg_dist.cluster.environment import LOOPBACK_INTERFACE
from kg_dist.config.parsing import choices
from kg_dist.distributed.group import Group
from kg_dist.ops.catalogue import gpu_kernels
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.run import RunFolder
from kg_dist.training.diagnostics import self_check
from kg_dist.training.job import TrainingJob
from kg_dist.training.placement import Placement
from kg_dist.training.worker import work, work_alone

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

# Devices draw different dropout. Under SGD and squared distances, rounding is not magnified.
COMPARABLE = {"model.dim": 16, "router.components": 2, "model.dropout": 0, "model.relation_dropout": 0}
COMPARABLE |= {"train.epochs": 3, "train.optimiser": "sgd", "train.lr": 0.001, "transparse.norm": 2}
COMPARABLE |= {"cluster.precision": "float32", "cluster.threads": 1, "router.sampler": "torch", "train.batch_size": 128}
COMPARABLE |= {"rules.enabled": False}


@pytest.fixture
def small(request):
    given = os.environ.get("KG_DIST_PREPARED")
    return PreparedGraph(Path(given).absolute()) if given else request.getfixturevalue("graph")


def job(graph, folder, options):
    folder.mkdir(exist_ok=True)
    return TrainingJob(resolved(graph, options), graph.folder, folder, "local")


def trained(graph, folder, options):
    events = []
    work_alone(job(graph, folder, options), events.append)
    assert not [event for event in events if getattr(event, "is_warning", False)]
    return folder


def mrr(folder):
    return RunFolder(folder).metrics()["valid"]["filtered"]["mrr"]


def assert_alike(first, second):
    torch.testing.assert_close(parameters(first), parameters(second), rtol=1e-3, atol=1e-3)
    assert history(second)[-1]["loss"] == pytest.approx(history(first)[-1]["loss"], rel=1e-4)
    assert mrr(second) == pytest.approx(mrr(first), abs=0.002)


def test_the_kernels_equal_their_formulas():
    assert_all(gpu_kernels(), "cuda")


@pytest.mark.parametrize("scorer", choices("model.scorer"))
@pytest.mark.parametrize("encoder", choices("model.encoder"))
def test_a_run_equals_that_of_plain_torch_on_the_cpu(small, tmp_path, monkeypatch, encoder, scorer):
    """A capture that fails gives a warning, which `trained` refuses."""
    options = COMPARABLE | {"model.encoder": encoder, "model.scorer": scorer}
    on_gpu = trained(small, tmp_path / "gpu", options | {"cluster.gpu": True})
    use_fixed_shapes(monkeypatch.setattr)
    assert_alike(trained(small, tmp_path / "cpu", options | {"cluster.kernels": "eager"}), on_gpu)


@pytest.mark.parametrize(
    "more", [{}, {"train.filtered_negatives": True}, {"model.scorer": "transparse", "train.loss": "softmax"}]
)
def test_a_captured_run_equals_an_uncaptured_one_under_dropout_and_adam(small, tmp_path, monkeypatch, more):
    options = COMPARABLE | {"cluster.gpu": True, "model.dropout": 0.3, "train.optimiser": "adaptive"} | more
    captured = trained(small, tmp_path / "captured", options)
    use_fixed_shapes(monkeypatch.setattr)
    assert_alike(trained(small, tmp_path / "uncaptured", options), captured)


def test_a_checkpoint_of_the_cpu_resumes_on_the_gpu(small, tmp_path):
    """With filtered negatives the host draws for the GPU too."""
    options = COMPARABLE | {"train.optimiser": "adaptive", "train.lr_decay": 0, "cluster.kernels": "eager"}
    options |= {"train.filtered_negatives": True}
    trained(small, tmp_path / "moved", options | {"train.epochs": 1})
    moved = trained(small, tmp_path / "moved", options | {"cluster.gpu": True, "cluster.kernels": "fused"})
    assert_alike(trained(small, tmp_path / "cpu", options), moved)


def test_the_gpu_ranks_for_the_rules_as_the_cpu_does(small, tmp_path):
    pytest.importorskip("numba")
    options = COMPARABLE | {"rules.enabled": True, "cluster.kernels": "eager"}
    on_gpu = trained(small, tmp_path / "gpu", options | {"cluster.gpu": True})
    assert mrr(on_gpu) == pytest.approx(mrr(trained(small, tmp_path / "cpu", options)), abs=0.01)


def test_the_gpu_encodes_texts_as_the_cpu_does(tmp_path, monkeypatch):
    texts = pytest.importorskip("polars").Series(["red wine", "", "white"])
    from kg_dist.text.encoder import SentenceEncoder

    folder, vectors = str(write_encoder(tmp_path / "encoder", ["red", "white", "wine"])), []
    for device in ("cuda:0", "cpu"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / device))
        vectors.append(SentenceEncoder(folder, device).encode(texts))
    torch.testing.assert_close(*vectors)


def test_forecasts_are_as_good_as_on_the_cpu(tmp_path):
    pytest.importorskip("polars")
    from stream_of_events import BY_TIME, stream

    graph = PreparedGraph(kg_dist.prepare(stream(), out=tmp_path / "graph", options=BY_TIME))
    on_gpu = trained(graph, tmp_path / "gpu", BY_TIME | {"cluster.gpu": True})
    assert mrr(on_gpu) == pytest.approx(mrr(trained(graph, tmp_path / "cpu", BY_TIME)), abs=0.03)


def share_the_gpu(rank, training):
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK_INTERFACE
    dist.init_process_group("gloo", f"file://{training.run}.meeting", world_size=2, rank=rank)
    work(training, Group.from_torch_distributed(torch.device("cuda:0" if training.has_gpus else "cpu")), print)
    dist.destroy_process_group()


def test_two_workers_on_the_gpu_equal_two_on_the_cpu(small, tmp_path):
    """Under gloo, since NCCL refuses two workers on one card."""
    for name, more in (("gpu", {"cluster.gpu": True}), ("cpu", {"cluster.kernels": "eager"})):
        training = job(small, tmp_path / name, COMPARABLE | {"train.negatives": 20} | more)
        torch.multiprocessing.spawn(share_the_gpu, (training,), nprocs=2)
    assert_alike(tmp_path / "cpu", tmp_path / "gpu")


def test_captured_rounds_on_a_table_in_the_hosts_memory_equal_the_cpus(small, tmp_path, monkeypatch):
    monkeypatch.setattr("kg_dist.training.stages.embedding.place_table", lambda *_: Placement(True, False, 2**30))
    monkeypatch.setattr("kg_dist.training.epochs.FEWEST_CAPTURED_STEPS", 0)
    on_gpu = trained(small, tmp_path / "gpu", COMPARABLE | {"cluster.gpu": True})
    assert RunFolder(on_gpu).metrics()["captured"]
    use_fixed_shapes(monkeypatch.setattr)
    assert_alike(trained(small, tmp_path / "cpu", COMPARABLE | {"cluster.kernels": "eager"}), on_gpu)


@pytest.mark.parametrize("scorer", ["distmult", "transparse"])
def test_the_self_check_passes_and_a_step_never_waits(small, monkeypatch, scorer):
    monkeypatch.setattr(self_check, "TURNS", 1)
    findings = {finding.check: finding for finding in self_check.check_device(small.folder, {"model.scorer": scorer})}
    assert all(finding.passed is not False for finding in findings.values()), findings
    assert findings["waits for the GPU in a step"].result == "0"

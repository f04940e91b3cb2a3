"""Tables that do not fit in memory, and the resources of a run's stages."""

import pytest
import torch
from helpers import assert_same_model, history, resolved

import kg_dist
from kg_dist.core.errors import naming_line
from kg_dist.distributed.mapped import mapped_zeros
from kg_dist.distributed.merging import merge_rows
from kg_dist.ops.reference.row_update import RowOptimiser
from kg_dist.store.run import RunFolder
from kg_dist.training.diagnostics.memory import Need, estimate
from kg_dist.training.job import TrainingJob
from kg_dist.training.placement import Placement, place_table
from kg_dist.training.worker import work_alone

GB = 10**9


@pytest.mark.parametrize(
    ("table", "workers", "gpu", "host", "expected"),
    [
        (8, 1, False, 10, (False, False)),
        (20, 1, False, 10, (True, True)),
        (8, 2, False, 10, (True, False)),
        (20, 2, False, 10, (True, True)),
        (20, 1, True, 100, (True, False)),
        (90, 1, True, 100, (True, True)),
    ],
)
def test_a_table_goes_where_it_fits(graph, table, workers, gpu, host, expected):
    need, config = Need(table * GB, GB, 0, False, GB, 1000), resolved(graph, {"cluster.gpu": gpu})
    assert place_table(need, config, workers, 10 * GB, host * GB)[:2] == expected


def test_only_a_step_that_cannot_fit_is_refused(graph, tmp_path):
    with pytest.raises(kg_dist.UserError, match="larger machines"):
        kg_dist.train(graph.folder, out=tmp_path, options={"model.dim": 10**12})
    assert RunFolder(tmp_path).checkpoints.latest() is None


def test_a_table_beyond_the_memory_trains_from_a_file_as_it_would_from_memory(prepare, tmp_path, monkeypatch):
    graph = prepare([(f"e{n}", f"r{n % 3}", f"e{(n * step) % 3000}") for n in range(3000) for step in (7, 11)])
    options = {"model.encoder": "plain", "train.epochs": 2, "train.batch_size": 64, "rules.enabled": False}
    need = estimate(graph, resolved(graph, options))
    options["cluster.memory_gb"] = (need.each + need.table * 0.9) / GB
    mapped = kg_dist.train(graph.folder, out=tmp_path / "mapped", options=options)
    assert 1 <= mapped.metrics["steps_per_round"] < 10 and history(mapped)[1]["loss"] < history(mapped)[0]["loss"]
    assert kg_dist.evaluate(mapped) == mapped.metrics["test"]
    in_memory = Placement(True, False, int(need.table * 0.45))
    monkeypatch.setattr("kg_dist.training.stages.embedding.place_table", lambda *arguments: in_memory)
    assert_same_model(mapped, kg_dist.train(graph.folder, out=tmp_path / "held", options=options))


def test_a_disk_without_room_for_the_table_is_named(tmp_path):
    with pytest.raises(kg_dist.UserError, match="Set TMPDIR"):
        mapped_zeros(2**31, 2**20)


def test_changes_that_agree_are_averaged_and_independent_ones_added():
    shard = RowOptimiser(torch.ones(4, 2), torch.tensor([1.0, 1, 1, 1]), False)
    rows = torch.tensor([[3.0, 1], [3, 1], [2, 1], [3, 1], [1, 4]])
    merge_rows(shard, torch.tensor([0, 1, 2, 0, 1]), RowOptimiser(rows, torch.tensor([2.0, 1, 1, 4, 5]), False))
    torch.testing.assert_close(shard.rows, torch.tensor([[3.0, 1], [3, 4], [2, 1], [1, 1]]))
    assert shard.mean_squares.tolist() == [3, 5, 1, 1]


@pytest.mark.parametrize(
    ("options", "entities", "expected"),
    [
        ({}, 10**6, [("train index mine fit evaluate", False)]),
        ({"cluster.gpu": True}, 1000, [("train", True), ("mine fit evaluate", False)]),
        ({"cluster.gpu": True}, 10**6, [("train", True), ("index mine fit evaluate", False)]),
        ({"cluster.gpu": True}, 300_000, [("train", True), ("mine", False), ("fit evaluate", True)]),
        ({"cluster.gpu": True, "rules.enabled": False}, 300_000, [("train evaluate", True)]),
    ],
)
def test_a_stage_holds_a_gpu_only_if_it_uses_one(graph, tmp_path, options, entities, expected):
    jobs = TrainingJob(resolved(graph, options), graph.folder, tmp_path, "ray").by_resources(entities)
    assert [(" ".join(job.stages), job.has_gpus) for job in jobs] == expected


def test_stages_that_share_only_their_files_give_the_same_run(trained, graph, tmp_path):
    config = RunFolder(trained.folder).config()
    for stage in ("train", "mine", "fit", "evaluate"):
        work_alone(TrainingJob(config, graph.folder, tmp_path, "local", stages=(stage,)), lambda event: None)
    assert RunFolder(tmp_path).metrics()["test"] == trained.metrics["test"]


def test_a_cuda_error_keeps_the_line_that_names_it():
    advice = "For debugging consider passing CUDA_LAUNCH_BLOCKING=1\nCompile with `TORCH_USE_CUDA_DSA` to enable it.\n"
    cause = "CUDA error: an illegal memory access was encountered"
    assert naming_line(RuntimeError(f"Traceback:\n  File x\n{cause}\n{advice}")) == cause
    assert naming_line(RuntimeError("Traceback:\n  File x\nKeyError: 3")) == "KeyError: 3"


def test_the_estimate_counts_the_differences_that_a_gpu_keeps_under_l1(graph):
    options = {"model.scorer": "transe", "train.loss": "softmax", "cluster.gpu": True, "train.batch_size": 64}
    l1, l2 = (estimate(graph, resolved(graph, options | {"transparse.norm": norm})).each for norm in (1, 2))
    assert l1 - l2 == 128 * graph.entity_count * 100 * 4

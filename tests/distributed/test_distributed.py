"""Real processes under plain torch.distributed, compared with a simulation in one process."""

import datetime
import errno
import os
import shutil
import time
from functools import partial

import polars as pl
import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing
from fixed_shapes import use_fixed_shapes
from helpers import (
    assert_same_model,
    entity_labels,
    history,
    parameters,
    prepare_splits,
    registered,
    resolved,
    stream_in_small_blocks,
    town_splits,
    town_triples,
)
from kg_dist_example import RelationalEncoder, TuckER
from simulation import simulate

import kg_dist
from kg_dist.cluster.environment import LOOPBACK_INTERFACE
from kg_dist.core.errors import UserError
from kg_dist.distributed.group import Group
from kg_dist.distributed.row_copies import in_16_bits
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.run import RunFolder
from kg_dist.training.checkpoints import restore_checkpoint
from kg_dist.training.job import Stopped, TrainingJob
from kg_dist.training.step import Trainer
from kg_dist.training.worker import work

# Three cut nothing evenly. The tests under Ray have two.
WORKERS = 3
# RMSprop would hide a gradient of the wrong size, so most cases use SGD.
BASE = {"model.dim": 16, "model.dropout": 0, "model.relation_dropout": 0, "train.epochs": 3, "train.optimiser": "sgd"}
BASE |= {"train.relation_lr_factor": 0.1, "train.lr": 0.001, "train.lr_decay": 0}
# A component of two floats is now and then nearly zero, and normalising it magnifies rounding.
BASE |= {"router.components": 2, "rules.enabled": False}
RULES = {"rules.enabled": True}
OWN = {"model.encoder": "relational", "model.scorer": "tucker"}
ADAPTIVE = {"train.optimiser": "adaptive", "train.lr": 0.01}
ON_DEVICE = {"router.sampler": "torch", "router.neighbours": 2, "train.negatives": 3, "train.batch_size": 9}
ON_DEVICE |= {"train.epochs": 2}
CASES = {
    "shared negatives": {"train.negatives": 20, "train.lr_decay": 0.5, "model.dropout": 0.3},
    "rounded": {"train.negatives": 20},
    "adaptive": ADAPTIVE | {"model.scorer": "complex"},
    "streamed": RULES | {"train.negatives": 7, "eval.every": 1},
    "short rounds": {"model.encoder": "plain", "train.batch_size": 5, "train.epochs": 1, "train.loss": "bce"},
    "resampled": {"router.resample": True, "router.neighbours": 3, "train.corruption": "unif"},
    "many relations": {"model.scorer": "transparse", "transparse.norm": 2, "train.batch_size": 64},
    "pretrained": {"model.encoder": "plain", "model.scorer": "transparse", "transparse.norm": 2},
    "question": {"eval.relations": ["in"], "train.question_weight": 2, "train.typed_negatives": 0.5},
    "continued": {"train.init_from": "vectors.parquet", "model.query_bias": True, "train.filtered_negatives": True},
    "own models": OWN | {"train.negatives": 20, "router.exclude_batch_edges": True, "train.relation_lr_factor": 100},
    "weighted": RULES | {"train.negatives": 20, "router.resample": True, "router.neighbours": 3},
    "weighted, own negatives": {"model.scorer": "transparse", "transparse.norm": 2, "train.batch_size": 50},
    # Two entities and two triples leave a third worker without rows and without steps.
    "empty shards": RULES | {"model.scorer": "transparse", "transparse.norm": 2, "train.batch_size": 1},
    "empty shards, own models": OWN | {"train.batch_size": 1},
    # As on GPUs, where the host pads the batches.
    "fixed shapes, fed": ON_DEVICE | {"train.filtered_negatives": True},
}
RESUMED = ADAPTIVE | {"train.batch_size": 16, "train.epochs": 2, "model.dropout": 0.3, "model.scorer": "complex"}
OTHERS = {
    "unbroken": RESUMED,
    "stopped": RESUMED,
    "stopped, then alone": RESUMED,
    "resumed": RESUMED,
    "full disk": RESUMED,
    "rules": RULES | {"train.epochs": 1},
    "fixed shapes, drawn": ON_DEVICE | ADAPTIVE | {"router.resample": True},
}


def patch_for(case, patch):
    if case.removesuffix(f" {WORKERS}") in CASES.keys() - {"rounded"}:  # The simulation does not round its rows.
        patch.setattr("kg_dist.distributed.row_copies.in_16_bits", lambda rows: (rows, torch.ones(len(rows), 1)))
    if case.startswith("fixed shapes"):
        use_fixed_shapes(patch.setattr)
    if case.startswith("streamed"):
        stream_in_small_blocks(patch.setattr)
        patch.setattr("kg_dist.distributed.row_copies.BYTES_AT_ONCE", 500)
    if case.startswith("many relations"):
        patch.setattr("kg_dist.training.step.MANY_RELATIONS", 0)
    if case.startswith("short rounds"):  # Each leaves most rows alone, so the next fetches those early.
        patch.setattr("kg_dist.training.rounds.MOST_STEPS", 2)
    if case.startswith(("unbroken", "stopped")):
        patch.setattr("kg_dist.training.rounds.MOST_STEPS", 4)


def no_space(descriptor):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def train_all(rank, workers, meeting, jobs):
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK_INTERFACE
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{meeting}", timeout, world_size=workers, rank=rank)
    group = Group.from_torch_distributed()
    for job, is_stopping in jobs:
        with pytest.MonkeyPatch.context() as patch, registered(TuckER, RelationalEncoder):
            patch_for(job.run.name, patch)
            if job.run.name.startswith("full disk") and rank == workers - 1:
                patch.setattr(os, "fsync", no_space)
            try:
                work(job, group, lambda event: None, partial(bool, rank == 0 and is_stopping))
            except (Stopped, UserError) as error:
                (job.run.parent / f"{job.run.name}, worker {rank}").write_text(repr(error))
    dist.destroy_process_group()


@pytest.fixture(scope="module", autouse=True)
def own_models():
    with registered(TuckER, RelationalEncoder):
        yield


@pytest.fixture(scope="module")
def jobs(graph, tmp_path_factory):
    """The jobs, by case and number of workers.

    In `resumed` and `full disk`, one worker trained the first epoch. In `rules` it trained all, and the others mine.
    """
    root = tmp_path_factory.mktemp("distributed")
    train = [("a", "r", "b"), ("b", "q", "a")]
    tiny = prepare_splits(root, train=train, valid=[("a", "q", "b")], test=[("b", "r", "a")])
    towns = prepare_splits(root / "towns", **town_splits())
    marked = [(*row, n % 5 / 2, n % 9 > 0) for n, row in enumerate(town_triples())]
    weighted = PreparedGraph(
        kg_dist.prepare(marked, out=root / "weights", options={"input.weight": 3, "input.truth": 4})
    )

    vectors = torch.randn(30, 16, generator=torch.Generator().manual_seed(0)).tolist()
    pl.DataFrame({"label": entity_labels(graph)[::2][:30], "vector": vectors}).write_parquet(root / "vectors.parquet")

    def job(case, workers, options):
        data = tiny if case.startswith("empty") else towns if case == "rules" else graph
        data = weighted if case.startswith("weighted") else data
        folder = root / f"{case} {workers}"
        folder.mkdir(exist_ok=True)
        options = options | {key: root / name for key, name in options.items() if key == "train.init_from"}
        return TrainingJob(resolved(data, BASE | options), data.folder, folder, "local")

    everything = CASES | OTHERS
    work(job("unbroken", 1, RESUMED), Group(), lambda event: None)
    for case in ("resumed", "full disk", "rules"):
        work(job(case, WORKERS, everything[case] | {"train.epochs": 1}), Group(), lambda event: None)
    shutil.copytree(root / f"rules {WORKERS}", root / "rules 1", dirs_exist_ok=True)
    for kept in (root / f"rules {WORKERS}").glob("checkpoints/*/rules-*"):
        kept.unlink()
    jobs = [(job(case, WORKERS, options), case.startswith("stopped")) for case, options in everything.items()]
    jobs.append((job("stopped", WORKERS, RESUMED), False))
    arguments = (WORKERS, root / f"meeting {WORKERS}", jobs)
    processes = torch.multiprocessing.spawn(train_all, arguments, nprocs=WORKERS, join=False)
    deadline = time.monotonic() + 200
    try:
        while not processes.join(timeout=1):
            assert time.monotonic() < deadline
    finally:
        for process in processes.processes:
            process.kill()
    work(job("stopped, then alone", WORKERS, RESUMED), Group(), lambda event: None)
    return lambda case, workers: job(case, workers, everything[case])


@pytest.fixture(scope="module")
def runs(jobs):
    return lambda case, workers: jobs(case, workers).run


@pytest.mark.parametrize("case", CASES)
def test_the_workers_equal_a_simulation(jobs, tmp_path, monkeypatch, case):
    job = jobs(case, WORKERS)
    graph, run = PreparedGraph(job.graph), RunFolder(job.run)
    patch_for(case, monkeypatch)
    trainer, losses = simulate(job.config, graph, WORKERS, run.metrics()["steps_per_round"], tmp_path)
    found = Trainer(job.config, graph, Group())
    restore_checkpoint(found, run.checkpoints, run.checkpoints.latest())
    states = [(each.row_optimiser[:2], each.model.weights()) for each in (found, trainer)]
    torch.testing.assert_close(*states, rtol=2e-3, atol=1e-4 if case in ("adaptive", "rounded") else 1e-5)
    weight = graph.triple_count("train") * (graph.mean_weight or 1)
    assert [record["loss"] * weight for record in history(job.run)] == pytest.approx(losses, rel=1e-4)
    assert len(run.metrics()["workers"]) == WORKERS


def test_rows_of_any_size_travel_with_a_small_error():
    sizes = torch.tensor([0, 1e-30, 1e-6, 1, 1e6, 1e30])[:, None]
    rows = torch.randn(6, 100, generator=torch.Generator().manual_seed(0)) * sizes
    multiples, units = in_16_bits(rows.clone())
    assert multiples.dtype == torch.int16
    assert ((multiples * units - rows).abs() <= rows.abs().amax(dim=1, keepdim=True) / 65_000).all()
    for broken in (torch.nan, torch.inf):
        assert not torch.mul(*in_16_bits(torch.tensor([[1, broken]]))).sum().isfinite()


@pytest.mark.parametrize("case", ["shared negatives", "streamed", "question", "weighted", "empty shards"])
def test_the_workers_evaluate_as_one_process_does(runs, case):
    expected, found = kg_dist.evaluate(runs(case, WORKERS)), RunFolder(runs(case, WORKERS)).metrics()["test"]
    for figures in ("raw", "filtered"):
        assert found[figures] == pytest.approx(expected[figures], rel=1e-3)
    assert found["classification"] == expected["classification"]


def test_several_workers_mine_the_same_rules_and_fit_the_same_re_ranker(runs):
    alone, shared = (kg_dist.load(runs("rules", count)) for count in (1, WORKERS))
    assert len(alone.rules()) and alone.rules().equals(shared.rules())
    assert RunFolder(runs("rules", WORKERS)).metrics()["rules"]["reranker"]["method"] != "embedding"
    expected, found = (model.score(town_splits()["test"]) for model in (alone, shared))
    for column in ("score", "calibrated_score"):
        assert found[column].to_list() == pytest.approx(expected[column].to_list(), abs=0.02)


def test_rounds_learn_from_batches_that_the_device_draws(runs):
    first, second = history(folder := runs("fixed shapes, drawn", WORKERS))
    assert second["loss"] < first["loss"] and RunFolder(folder).metrics()["captured"]


def test_the_workers_train_an_encoders_own_weights(runs):
    """By much more than the tolerance within which they equal the simulation."""
    assert (parameters(runs("own models", WORKERS))[1]["encoder"]["weights"] - 1).abs().max() > 0.002


def endings(folder):
    return {(folder.parent / f"{folder.name}, worker {rank}").read_text() for rank in range(WORKERS)}


def test_all_workers_stop_within_an_epoch_when_rank_zero_is_asked(runs):
    assert endings(runs("stopped", WORKERS)) == {"Stopped()"}
    metrics = RunFolder(runs("stopped", WORKERS)).metrics()
    assert (metrics["resumed_from_epoch"], metrics["resumed_from_step"]) == (0, WORKERS * metrics["steps_per_round"])


def test_a_stopped_run_resumes_to_the_very_same_model(runs):
    assert_same_model(runs("stopped", WORKERS), runs("unbroken", WORKERS))


def test_one_workers_full_disk_ends_them_all_and_leaves_the_last_checkpoint(runs):
    (ending,) = endings(folder := runs("full disk", WORKERS))
    assert "No space left" in ending
    checkpoints = RunFolder(folder).checkpoints
    assert list((folder / "checkpoints").iterdir()) == [checkpoints.folder(checkpoints.latest())]


@pytest.mark.parametrize("case", ["resumed", "stopped, then alone"])
def test_a_checkpoint_resumes_on_another_number_of_workers(runs, case):
    metrics, (first, second) = RunFolder(runs(case, WORKERS)).metrics(), history(runs(case, WORKERS))
    assert metrics["resumed_from_step"] and len(metrics["workers"]) == (WORKERS if case == "resumed" else 1)
    assert second["loss"] < first["loss"]
    assert second["loss"] == pytest.approx(history(runs("unbroken", len(metrics["workers"])))[1]["loss"], rel=0.15)

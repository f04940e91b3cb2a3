"""Real processes under plain torch.distributed, compared with one process."""

import datetime
import json
import os
import time

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing
from helpers import history, parameters, prepare_splits, settled

from kg_dist.cluster.environment import LOOPBACK_INTERFACE
from kg_dist.store.run import RunFolder
from kg_dist.training.group import Group
from kg_dist.training.job import TrainingJob
from kg_dist.training.worker import work

# RMSprop would hide a gradient of the wrong size, so most cases use SGD.
BASE = {"model.dim": 16, "model.dropout": 0, "model.relation_dropout": 0, "train.epochs": 3, "train.optimiser": "sgd"}
BASE |= {"train.relation_lr_factor": 0.1, "train.lr": 0.001, "train.lr_decay": 0}
# A component of two floats is now and then nearly zero, and normalising it magnifies rounding.
BASE |= {"router.components": 2}
CASES = {
    "shared negatives": {"train.negatives": 20},
    "adaptive": {"train.optimiser": "adaptive", "train.lr": 0.01, "model.scorer": "complex"},
    "resampled": {"router.resample": True, "router.neighbours": 3, "train.corruption": "unif"},
    "warm start": {"model.encoder": "plain", "model.scorer": "transparse", "transparse.norm": 2},
    # Two entities and batches of one triple leave workers without rows and without queries.
    "empty shards": {"model.scorer": "transparse", "transparse.norm": 2, "train.batch_size": 1},
    "empty shards, shared": {"model.scorer": "transparse", "train.batch_size": 1, "train.loss": "softmax"},
}


def train_all(rank, workers, meeting, jobs):
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK_INTERFACE
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{meeting}", timeout, world_size=workers, rank=rank)
    for job in jobs:
        work(job, Group.from_torch_distributed(), lambda event: None)
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def runs(graph, tmp_path_factory):
    """Run folders by case and number of workers. In the case `resumed`, one worker trained the first epoch."""
    root = tmp_path_factory.mktemp("distributed")
    train = [("a", "r", "b"), ("b", "q", "a")]
    tiny = prepare_splits(root, train=train, valid=[("a", "q", "b")], test=[("b", "r", "a")])

    def job(case, workers, options):
        data, folder = tiny if case.startswith("empty") else graph, root / f"{case} {workers}"
        folder.mkdir(exist_ok=True)
        return TrainingJob(settled(data, BASE | options), data.folder, folder, "local")

    for case, options in CASES.items():
        work(job(case, 1, options), Group(), lambda event: None)
    for workers in (2, 3):
        work(job("resumed", workers, CASES["adaptive"] | {"train.epochs": 1}), Group(), lambda event: None)
        jobs = [job(case, workers, options) for case, options in (CASES | {"resumed": CASES["adaptive"]}).items()]
        arguments = (workers, root / f"meeting {workers}", jobs)
        processes = torch.multiprocessing.spawn(train_all, arguments, nprocs=workers, join=False)
        deadline = time.monotonic() + 200
        try:
            while not processes.join(timeout=1):
                assert time.monotonic() < deadline
        finally:
            for process in processes.processes:
                process.kill()
    return lambda case, workers: root / f"{case} {workers}"


def assert_same_run(alone, shared):
    torch.testing.assert_close(parameters(alone), parameters(shared), rtol=1e-4, atol=1e-5)
    losses = [[record["loss"] for record in history(folder)] for folder in (alone, shared)]
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)
    expected, found = (RunFolder(folder).metrics()["test"] for folder in (alone, shared))
    for figures in ("raw", "filtered"):
        assert found[figures] == pytest.approx(expected[figures], rel=1e-3)
    assert found["classification"] == expected["classification"]


@pytest.mark.parametrize("workers", [2, 3])
@pytest.mark.parametrize("case", CASES)
def test_several_workers_equal_one(runs, case, workers):
    assert_same_run(runs(case, 1), runs(case, workers))
    assert len(json.loads((runs(case, workers) / "metrics.json").read_text())["workers"]) == workers


@pytest.mark.parametrize("workers", [2, 3])
def test_a_checkpoint_resumes_on_another_number_of_workers(runs, workers):
    assert_same_run(runs("adaptive", 1), runs("resumed", workers))
    assert RunFolder(runs("resumed", workers)).metrics()["resumed_from_epoch"] == 1

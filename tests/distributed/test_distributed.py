"""Real processes under plain torch.distributed, compared with one process."""

import datetime
import errno
import json
import os
import time
from functools import partial, partialmethod

import polars as pl
import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing
from fixed_shapes import use_fixed_shapes
from helpers import (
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

import kg_dist
from kg_dist.cluster.environment import LOOPBACK_INTERFACE
from kg_dist.core.errors import UserError
from kg_dist.distributed.fixed_exchange import FixedExchange
from kg_dist.distributed.group import Group
from kg_dist.distributed.scheduling import pin_to_cpus
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.run import RunFolder
from kg_dist.training.job import Stopped, TrainingJob
from kg_dist.training.worker import work

# RMSprop would hide a gradient of the wrong size, so most cases use SGD.
BASE = {"model.dim": 16, "model.dropout": 0, "model.relation_dropout": 0, "train.epochs": 3, "train.optimiser": "sgd"}
BASE |= {"train.relation_lr_factor": 0.1, "train.lr": 0.001, "train.lr_decay": 0}
# A component of two floats is now and then nearly zero, and normalising it magnifies rounding.
BASE |= {"router.components": 2, "rules.enabled": False}
RULES = {"rules.enabled": True}
OWN = {"model.encoder": "relational", "model.scorer": "tucker"}
ON_DEVICE = {"router.sampler": "torch", "router.neighbours": 2, "train.negatives": 3, "train.batch_size": 9}
ON_DEVICE |= {"train.epochs": 2}
CASES = {
    "shared negatives": {"train.negatives": 20},
    "adaptive": {"train.optimiser": "adaptive", "train.lr": 0.01, "model.scorer": "complex"},
    "streamed": RULES | {"train.negatives": 7, "eval.every": 1},
    "stopped": {"train.optimiser": "adaptive", "train.lr": 0.01, "train.batch_size": 16, "train.epochs": 2},
    "empty shards, routed negatives": {"model.scorer": "distmult", "train.batch_size": 1},
    "resampled": {"router.resample": True, "router.neighbours": 3, "train.corruption": "unif"},
    "many relations": {"model.scorer": "transparse", "transparse.norm": 2, "train.batch_size": 64},
    "warm start": {"model.encoder": "plain", "model.scorer": "transparse", "transparse.norm": 2},
    "question": RULES
    | {
        "eval.relations": ["in"],
        "train.question_weight": 2,
        "train.typed_negatives": 0.5,
        "train.negatives": 20,
    },
    "continued": {"train.init_from": "vectors.parquet", "model.query_bias": True, "train.filtered_negatives": True},
    "own models": OWN | {"train.negatives": 20, "router.exclude_batch_edges": True, "train.relation_lr_factor": 100},
    "own models, resampled": OWN
    | {"router.resample": True, "router.neighbours": 3, "router.exclude_batch_edges": True},
    "empty shards, own models": OWN | {"train.batch_size": 1},
    # Two entities and batches of one triple leave workers without rows and without queries.
    "rules": RULES,
    "weighted": RULES | {"train.negatives": 20, "router.resample": True, "router.neighbours": 3},
    "weighted, own negatives": {"model.scorer": "transparse", "transparse.norm": 2, "train.batch_size": 50},
    "empty shards": RULES | {"model.scorer": "transparse", "transparse.norm": 2, "train.batch_size": 1},
    "empty shards, shared": {"model.scorer": "transparse", "train.batch_size": 1, "train.loss": "softmax"}
    | {"train.filtered_negatives": True},
    # As on GPUs. The exchange has no room to spare, so it overflows again and again.
    "fixed shapes": ON_DEVICE | {"train.optimiser": "adaptive", "train.lr": 0.01, "router.resample": True},
    "fixed shapes, own negatives": ON_DEVICE | {"model.scorer": "transparse", "transparse.norm": 2},
    "fixed shapes, fed": ON_DEVICE | {"train.filtered_negatives": True},
    "empty shards, fixed shapes": ON_DEVICE | {"train.batch_size": 1},
}


def patch_for(case, set_attribute):
    if "fixed shapes" in case:
        set_attribute("kg_dist.distributed.fixed_exchange._HEADROOM", 1)
        set_attribute("kg_dist.distributed.fixed_exchange._SPARE_ROWS", 0)
        use_fixed_shapes(set_attribute)


def no_space(descriptor):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def noted_room(exchange, file, largest, grow_capacity=FixedExchange.grow_capacity):
    grow_capacity(exchange, largest)
    with file.open("a") as stream:
        print(exchange.capacity, file=stream)


def train_all(rank, workers, meeting, jobs):
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK_INTERFACE
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{meeting}", timeout, world_size=workers, rank=rank)
    group = Group.from_torch_distributed()
    pin_to_cpus(group, threads=1)
    for job in jobs:
        with pytest.MonkeyPatch.context() as patch, registered(TuckER, RelationalEncoder):
            patch_for(job.run.name, patch.setattr)
            patch.setattr(FixedExchange, "grow_capacity", partialmethod(noted_room, job.run / f"capacities {rank}"))
            if job.run.name.startswith("streamed"):
                stream_in_small_blocks(patch.setattr)
            if job.run.name.startswith("many relations"):
                patch.setattr("kg_dist.training.step.MANY_RELATIONS", 0)
            if job.run.name.startswith("full disk") and rank == workers - 1:
                patch.setattr(os, "fsync", no_space)
            try:
                work(job, group, lambda event: None, partial(bool, rank == 0 and job.run.name.startswith("stopped")))
            except (Stopped, UserError) as error:
                (job.run.parent / f"{job.run.name}, worker {rank}").write_text(repr(error))
    dist.destroy_process_group()


@pytest.fixture(scope="module", autouse=True)
def own_models():
    with registered(TuckER, RelationalEncoder):
        yield


@pytest.fixture(scope="module")
def runs(graph, tmp_path_factory):
    """Run folders by case and number of workers.

    In the cases `resumed` and `full disk`, one worker trained the first epoch. In `stopped`, it finished the run.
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

    for case, options in CASES.items():
        with pytest.MonkeyPatch.context() as patch:
            patch_for(case, patch.setattr)
            work(job(case, 1, options), Group(), lambda event: None)
    for workers in (2, 3):
        continued = dict.fromkeys(("resumed", "full disk"), CASES["adaptive"])
        for case, options in continued.items():
            work(job(case, workers, options | {"train.epochs": 1}), Group(), lambda event: None)
        jobs = [job(case, workers, options) for case, options in (CASES | continued).items()]
        arguments = (workers, root / f"meeting {workers}", jobs)
        processes = torch.multiprocessing.spawn(train_all, arguments, nprocs=workers, join=False)
        deadline = time.monotonic() + 200
        try:
            while not processes.join(timeout=1):
                assert time.monotonic() < deadline
        finally:
            for process in processes.processes:
                process.kill()
        work(job("stopped", workers, CASES["stopped"]), Group(), lambda event: None)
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
    assert len(json.loads((runs(case, workers) / "metrics.json").read_text())["workers"]) == (
        1 if case == "stopped" else workers
    )


@pytest.mark.parametrize("workers", [2, 3])
def test_several_workers_mine_the_same_rules_and_fit_the_same_re_ranker(runs, workers):
    alone, shared = (kg_dist.load(runs("rules", count)) for count in (1, workers))
    assert len(alone.rules()) and alone.rules().equals(shared.rules())
    assert RunFolder(runs("rules", workers)).metrics()["rules"]["reranker"]["method"] != "embedding"
    expected, found = (model.score(town_splits()["test"]) for model in (alone, shared))
    for column in ("score", "calibrated_score"):
        assert found[column].to_list() == pytest.approx(expected[column].to_list(), abs=0.02)


@pytest.mark.parametrize("workers", [2, 3])
def test_the_fixed_exchange_overflowed_and_grew_alike_on_all_workers(runs, workers):
    (grown,) = {(runs("fixed shapes", workers) / f"capacities {rank}").read_text() for rank in range(workers)}
    capacities = list(map(int, grown.split()))
    assert len(capacities) > 1 and capacities == sorted(set(capacities))


def test_the_workers_train_an_encoders_own_weights(runs):
    """By much more than the tolerance within which they equal one worker."""
    assert (parameters(runs("own models", 2))[1]["encoder"]["weights"] - 1).abs().max() > 0.002


def endings(folder, workers):
    return {(folder.parent / f"{folder.name}, worker {rank}").read_text() for rank in range(workers)}


@pytest.mark.parametrize("workers", [2, 3])
def test_all_workers_stop_within_an_epoch_when_rank_zero_is_asked(runs, workers):
    assert endings(runs("stopped", workers), workers) == {"Stopped()"}
    assert RunFolder(runs("stopped", workers)).metrics()["resumed_from_step"] == 16


@pytest.mark.parametrize("workers", [2, 3])
def test_one_workers_full_disk_ends_them_all_and_leaves_the_last_checkpoint(runs, workers):
    (ending,) = endings(folder := runs("full disk", workers), workers)
    assert "No space left" in ending
    checkpoints = RunFolder(folder).checkpoints
    assert list((folder / "checkpoints").iterdir()) == [checkpoints.folder(checkpoints.latest())]


@pytest.mark.parametrize("workers", [2, 3])
def test_a_checkpoint_resumes_on_another_number_of_workers(runs, workers):
    assert_same_run(runs("adaptive", 1), runs("resumed", workers))
    assert RunFolder(runs("resumed", workers)).metrics()["resumed_from_epoch"] == 1

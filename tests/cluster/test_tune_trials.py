"""What passes between Ray Tune and a trial. Ray is not started."""

import errno
from types import SimpleNamespace

import pytest

from kg_dist.cluster import ray_tune
from kg_dist.store.sweep import SweepFolder
from kg_dist.tuning.spaces import load_space
from kg_dist.tuning.trial_store import TrialStore


@pytest.fixture
def store(graph, tmp_path):
    options = {"model.dim": 8, "train.epochs": 3, "train.lr": 0.02}
    return TrialStore(SweepFolder(tmp_path), graph, load_space("transparse", None, options))


def run_first_trial(store, monkeypatch, train):
    keeper, given = ray_tune._Keeper(store, lambda: False), ray_tune._FromTrialStore(store).suggest("id")
    trial = SimpleNamespace(config=given)
    monkeypatch.setattr(ray_tune.tune, "report", lambda result: keeper.on_trial_result(0, [], trial, result))
    monkeypatch.setattr(ray_tune, "_train", train)
    ray_tune._trial(store.folder.folder, store.graph.folder, 1, [], given)
    return keeper


def test_a_trial_and_its_pretraining_get_the_options_of_the_sweep(store, monkeypatch):
    configs = []
    run_first_trial(store, monkeypatch, lambda threads, job, report: configs.append(job.config))
    pretraining, own = configs
    assert (own.flat(), own.given()) == (store.config(store.trials[0]).flat(), store.config(store.trials[0]).given())
    assert (pretraining.model, pretraining.train) == (own.model, own.train) and own.train.lr == 0.02


def test_a_full_disk_ends_the_sweep_and_no_trial_is_blamed(store, monkeypatch):
    def train(threads, job, report):
        raise OSError(errno.ENOSPC, "No space left on device")

    keeper = run_first_trial(store, monkeypatch, train)
    assert keeper.stop_all() and keeper.infrastructure_error
    assert [(trial.state, trial.curve) for trial in store.folder.trials()] == [("unfinished", [])]

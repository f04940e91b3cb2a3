"""`stored/` has a small run and sweep in each format version, as written then. Add to it; never write one again."""

import shutil
from pathlib import Path

import polars as pl
import pytest

import kg_dist
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.sweep import SweepFolder
from kg_dist.training.job import TrainingJob
from kg_dist.training.worker import work_alone
from kg_dist.tuning.spaces import load_space
from kg_dist.tuning.trial import train_trial
from kg_dist.tuning.trial_store import TrialStore

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(params=sorted(path.name for path in STORED.glob("format-?")))
def run(request, tmp_path):
    return shutil.copytree(STORED / request.param, tmp_path / request.param)


def test_its_model_gives_the_scores_that_it_gave(run):
    expected, model = pl.read_csv(STORED / f"{run.name}-scores.csv"), kg_dist.load(run)
    assert model.score(expected.drop("score"))["score"].to_list() == pytest.approx(list(expected["score"]), abs=1e-5)
    assert set(model.explain("Person::0")["component"]) == {0, 1}


def test_it_resumes_from_its_checkpoint_and_prepared_graph(run):
    resumed = kg_dist.train(run / "prepared", out=run, config=run / "config.yaml", options={"train.epochs": 4})
    assert resumed.metrics["resumed_from_epoch"] == 3


def test_its_sweep_answers_and_takes_another_trial_without_pretraining_again(run, tmp_path):
    sweep = SweepFolder(shutil.copytree(STORED / f"{run.name}-sweep", tmp_path / "sweep"))
    assert kg_dist.evaluate(sweep.folder)["filtered"] == pytest.approx(sweep.best.metrics()["test"]["filtered"])
    graph, trained = PreparedGraph(run / "prepared"), []
    trial_store = TrialStore(sweep, graph, load_space(STORED / f"{run.name}-space.yaml", None, {"tune.trials": 3}))
    trial = trial_store.next_trial()
    job = TrainingJob(trial_store.config(trial), graph.folder, sweep.trial_run(trial.number).folder, "local")

    def train(job, report):
        trained.append(job.run.name)
        work_alone(job, report)

    train_trial(job, sweep, train, lambda *figures: trial_store.validated(trial, *figures, 0.0))
    assert (trained, trial.epochs) == (["0002"], 3)

"""Sweeps whose trials take turns in this process, since Ray takes half a minute to start."""

from contextlib import nullcontext
from functools import partial

from kg_dist.cluster.engines import Engine
from kg_dist.training.job import TrainingJob
from kg_dist.training.worker import work_alone
from kg_dist.tuning.trial import train_trial


def without_ray(monkeypatch):
    """No trial is stopped early, and no plot is drawn. Returns a list that gets each folder that trials train in."""
    trained = []

    def train(job, report):
        trained.append(f"{job.run.parent.name}/{job.run.name}")
        work_alone(job, report)

    def sweep(engine, store, at_once, threads, is_stopping):
        while trial := store.next_trial():
            job = TrainingJob(
                store.config(trial), store.graph.folder, store.folder.trial_run(trial.number).folder, "local"
            )
            train_trial(job, store.folder, train, partial(store.validated, trial, seconds=0.0))
            store.end(trial)

    monkeypatch.setattr(Engine, "sweep", sweep)
    monkeypatch.setattr(Engine, "started", lambda engine, is_sweep=False: nullcontext())
    monkeypatch.setattr("kg_dist.tuning.outputs.Figure.savefig", lambda *arguments, **named: None)
    return trained

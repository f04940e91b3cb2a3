"""Trains one trial, which sees no test triple."""

import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import xxhash

from kg_dist.config.fields import Stage
from kg_dist.config.parsing import with_values
from kg_dist.config.schema import Config, declared
from kg_dist.core.errors import UserError
from kg_dist.core.events import Event, Report, Validated
from kg_dist.store.locks import locked
from kg_dist.store.run import RunFolder
from kg_dist.store.sweep import SweepFolder
from kg_dist.training.job import TrainingJob

Train = Callable[[TrainingJob, Report], None]

# TransE depends on none of these, so one value of each stands for all.
_WITHOUT_MATRICES = {"theta_min": 1.0, "matrices": "share", "pattern": "structured", "penalty": 0.0}


def train_trial(
    job: TrainingJob, sweep: SweepFolder, train: Train, on_progress: Callable[[int, float, float], None]
) -> None:
    """on_progress: takes the epoch, the fraction done since pre-training, and the best `selection_mrr`."""
    skipped, epochs = job.config.pretraining_epochs, job.config.train.epochs

    def report(event: Event) -> None:
        if isinstance(event, Validated):
            on_progress(event.epoch, (event.epoch - skipped) / (epochs - skipped), event.best_mrr)

    pretrained = _pretrained(job, sweep, train).folder if skipped else None
    train(replace(job, last_epoch=epochs, pretrained=pretrained), report)


def _pretrained(job: TrainingJob, sweep: SweepFolder, train: Train) -> RunFolder:
    """The first trial that needs this pre-training does it, and any others wait."""
    config = with_values(job.config, {f"transparse.{key}": value for key, value in _WITHOUT_MATRICES.items()})
    run = _pretraining_run(sweep, _shaping(config))
    run.folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        while not _is_pretrained(run, config):
            try:
                held.enter_context(locked(run.folder))
            except UserError:
                time.sleep(0.5)
                continue
            train(replace(job, config=config, run=run.folder, last_epoch=config.pretraining_epochs), lambda event: None)
            break
    return run


def _pretraining_run(sweep: SweepFolder, options: dict[str, Any]) -> RunFolder:
    """A stored one is known by its options, since its name changes whenever kg-dist gains an option."""
    for run in sweep.pretraining_runs():
        if run.noted("options") and _shaping(run.config()) == options:
            return run
    return sweep.pretraining_run(xxhash.xxh3_64_hexdigest(json.dumps(options, sort_keys=True).encode()))


def _shaping(config: Config) -> dict[str, Any]:
    """The options that shape the weights. The number of epochs does, through the decay of the rates."""
    steps = {key: value for key, value in config.flat().items() if declared(key).stage == Stage.TRAINING}
    return steps | {"train.epochs": config.train.epochs}


def _is_pretrained(run: RunFolder, config: Config) -> bool:
    return len(run.history()) == config.pretraining_epochs

"""Trains one trial, which sees no test triple."""

import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

import xxhash

from kg_dist.config import Config
from kg_dist.errors import UserError
from kg_dist.events import Event, Report, Validated
from kg_dist.options import build_config
from kg_dist.store.locks import locked
from kg_dist.store.run import RunFolder
from kg_dist.store.sweep import SweepFolder
from kg_dist.training.job import TrainingJob

Train = Callable[[TrainingJob, Report], None]

# TransE depends on none of these, so one value of each stands for all.
_WITHOUT_MATRICES = {"theta_min": 1.0, "matrices": "share", "pattern": "structured", "penalty": 0.0}


def warm_epochs(config: Config) -> int:
    return config.transparse.warm_epochs if config.model.scorer == "transparse" else 0


def train_trial(job: TrainingJob, sweep: SweepFolder, train: Train, tell: Callable[[int, float, float], None]) -> None:
    """tell: takes the epoch, the share of training past the warm start that is done, and the best validation MRR."""
    warm, epochs = warm_epochs(job.config), job.config.train.epochs

    def report(event: Event) -> None:
        if isinstance(event, Validated):
            tell(event.epoch, (event.epoch - warm) / (epochs - warm), event.best_mrr)

    train(replace(job, last_epoch=epochs, warm_start=_warmed(job, sweep, train).folder if warm else None), report)


def _warmed(job: TrainingJob, sweep: SweepFolder, train: Train) -> RunFolder:
    """The first trial that needs this warm start trains it, and any others wait."""
    config = build_config(job.config.given() | {f"transparse.{key}": value for key, value in _WITHOUT_MATRICES.items()})
    settings = {key: value for key, value in config.flat().items() if not key.startswith(("cluster.", "tune."))}
    run = sweep.warm_start(xxhash.xxh3_64_hexdigest(json.dumps(settings, sort_keys=True).encode()))
    run.folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        while not _is_warm(run, config):
            try:
                held.enter_context(locked(run.folder))
            except UserError:
                time.sleep(0.5)
                continue
            train(replace(job, config=config, run=run.folder, last_epoch=warm_epochs(config)), lambda event: None)
            break
    return run


def _is_warm(run: RunFolder, config: Config) -> bool:
    return len(run.history()) == warm_epochs(config)

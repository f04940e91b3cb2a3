"""Trains one trial, which sees no test triple."""

import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

import xxhash

from kg_dist.config.fields import Stage
from kg_dist.config.parsing import with_values
from kg_dist.config.schema import Config
from kg_dist.core.errors import UserError
from kg_dist.core.events import Event, Report, Validated
from kg_dist.store.locks import locked
from kg_dist.store.run import RunFolder
from kg_dist.store.sweep import SweepFolder
from kg_dist.training.job import TrainingJob
from kg_dist.tuning.spaces import OUTSIDE_TRIALS

Train = Callable[[TrainingJob, Report], None]

# TransE depends on none of these, so one value of each stands for all.
_WITHOUT_MATRICES = {"theta_min": 1.0, "matrices": "share", "pattern": "structured", "penalty": 0.0}


def train_trial(
    job: TrainingJob, sweep: SweepFolder, train: Train, on_progress: Callable[[int, float, float], None]
) -> None:
    """on_progress: takes the epoch, the fraction done since pre-training, and the best validation MRR."""
    skipped, epochs = job.config.pretraining_epochs, job.config.train.epochs

    def report(event: Event) -> None:
        if isinstance(event, Validated):
            on_progress(event.epoch, (event.epoch - skipped) / (epochs - skipped), event.best_mrr)

    pretrained = _pretrained(job, sweep, train).folder if skipped else None
    train(replace(job, last_epoch=epochs, pretrained=pretrained), report)


def _pretrained(job: TrainingJob, sweep: SweepFolder, train: Train) -> RunFolder:
    """The first trial that needs this pre-training does it, and any others wait."""
    config = with_values(job.config, {f"transparse.{key}": value for key, value in _WITHOUT_MATRICES.items()})
    settings = config.of_stages(*(stage for stage in Stage if stage not in OUTSIDE_TRIALS))
    run = sweep.pretraining_run(xxhash.xxh3_64_hexdigest(json.dumps(settings, sort_keys=True).encode()))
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


def _is_pretrained(run: RunFolder, config: Config) -> bool:
    return len(run.history()) == config.pretraining_epochs

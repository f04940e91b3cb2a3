"""Where a job is trained: in this process, or under Ray Train."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kg_dist.cluster.capacity import this_machine, threads_per_worker
from kg_dist.cluster.environment import choose_engine, cluster_address
from kg_dist.cluster.session import existing_ray, machines, private_ray
from kg_dist.config import ClusterOptions, Config
from kg_dist.events import Report
from kg_dist.store.run import RunFolder

Engine = Callable[[Config, Path, RunFolder, Report], None]
"""Trains with a settled configuration on the prepared graph in a folder."""


@contextmanager
def open_engine(options: ClusterOptions) -> Iterator[Engine]:
    """Checks at once that the workers fit. A private Ray starts only when the engine is called."""
    engine, address = choose_engine(options), cluster_address(options)
    if engine == "ray" and address:
        with existing_ray(address):
            threads_per_worker(options, machines(), "the cluster")
            yield _on_ray
    else:
        threads_per_worker(options, [this_machine(options.gpu)], "this machine")
        yield _on_private_ray if engine == "ray" else _in_this_process


def _in_this_process(config: Config, graph: Path, run: RunFolder, report: Report) -> None:
    from kg_dist.training.worker import TrainingJob, work_alone

    work_alone(TrainingJob(config, graph, run.folder, "local"), report)


def _on_private_ray(config: Config, graph: Path, run: RunFolder, report: Report) -> None:
    with private_ray():
        _on_ray(config, graph, run, report)


def _on_ray(config: Config, graph: Path, run: RunFolder, report: Report) -> None:
    from kg_dist.cluster.ray_train import train_on_ray
    from kg_dist.training.worker import TrainingJob

    threads = threads_per_worker(config.cluster, machines(), "Ray")
    try:
        train_on_ray(TrainingJob(config, graph, run.folder, "ray"), threads, run.scratch, report)
    finally:
        shutil.rmtree(run.scratch, ignore_errors=True)

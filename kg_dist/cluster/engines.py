"""Where the work is done: in this process, on a private Ray, or on the user's cluster."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from kg_dist.cluster.capacity import place_trials, preparation_threads, this_machine, threads_per_worker
from kg_dist.cluster.environment import choose_engine, cluster_address, job_working_directory
from kg_dist.cluster.session import existing_ray, machines, private_ray
from kg_dist.cluster.visibility import leave_proof, require_everywhere, require_usable_gpus
from kg_dist.config import defaults
from kg_dist.config.parsing import with_values
from kg_dist.config.schema import ClusterOptions, Config
from kg_dist.core.errors import CaptureInvalidated
from kg_dist.core.events import Note, Report
from kg_dist.core.memory import machine_memory
from kg_dist.core.paths import AnyPath
from kg_dist.ingest.sources.inputs import RawInput
from kg_dist.preparation.tasks import Item, Result, Tasks
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.run import RunFolder
from kg_dist.training.diagnostics.memory import estimate
from kg_dist.training.job import TrainingJob

if TYPE_CHECKING:
    from kg_dist.inference.loaded import LoadedModel
    from kg_dist.tuning.trial_store import TrialStore

log = logging.getLogger(__name__)


@contextmanager
def open_engine(options: ClusterOptions) -> Iterator["Engine"]:
    """Joins the user's cluster at once. A private Ray starts only for training."""
    address = cluster_address(options) if choose_engine(options) == "ray" else None
    with existing_ray(address) if address else nullcontext():
        if address and options.gpu:
            require_usable_gpus()
        yield Engine(options, on_cluster=address is not None)


class Engine:
    def __init__(self, options: ClusterOptions, on_cluster: bool) -> None:
        self._options, self._on_cluster, self._kind = options, on_cluster, choose_engine(options)

    def place_workers(self) -> int:
        """Returns each one's threads, or refuses workers that do not fit."""
        if self._on_cluster:
            return threads_per_worker(self._options, machines(), "the cluster", may_grow=True)
        return threads_per_worker(self._options, [this_machine(self._options.gpu)], "this machine")

    def require_shared(self, folder: AnyPath, others: Sequence[AnyPath] = ()) -> None:
        """Refuses unless every node sees what is written to `folder` here, and the `others`."""
        if self._on_cluster:
            proof = leave_proof(folder)
            try:
                require_everywhere([proof, *others])
            finally:
                proof.unlink(missing_ok=True)

    def for_preparation(self, raw: RawInput, report: Report) -> tuple[RawInput, Tasks]:
        threads = preparation_threads(self._options)
        if not self._on_cluster:
            return raw, Tasks(threads, report)
        from kg_dist.cluster.ray_tasks import RayTasks

        raw = raw.with_absolute_paths()
        sources, shipped = (*raw.sources, *raw.entity_sources), job_working_directory()
        reads_here = raw.is_benchmark or any(
            source.frame is not None
            or (shipped and isinstance(source.file, Path) and source.file.is_relative_to(shipped))
            for source in sources
        )
        if not reads_here:
            require_everywhere([source.file for source in sources])
        return raw, RayTasks("prepare", self._options, threads, report, reads_here, self.require_shared)

    def started(self, is_sweep: bool = False) -> AbstractContextManager[None]:
        """For the length of `train` or `sweep`: a private Ray, if the work needs one and there is no cluster."""
        needs_ray = is_sweep or self._kind == "ray"
        return private_ray() if needs_ray and not self._on_cluster else nullcontext()

    def train(
        self,
        config: Config,
        graph: AnyPath,
        run: RunFolder,
        threads: int,
        report: Report,
        is_stopping: Callable[[], bool],
    ) -> None:
        """config: with every default resolved. threads: from `place_workers`."""
        for job in TrainingJob(config, graph, run.folder, self._kind).by_resources(PreparedGraph(graph).entity_count):
            try:
                self._run(job, threads, report, is_stopping)
            except CaptureInvalidated as fault:
                # It has left torch's allocator unusable in that process, so the work goes to new ones.
                cause = fault.args[0]
                report(Note(f"The captured GPU step {cause}. Training restarts without capture.", is_warning=True))
                again = replace(job, config=with_values(config, {"cluster.capture": False}), engine="ray")
                with private_ray() if job.engine == "local" else nullcontext():
                    self._run(again, threads, report, is_stopping)

    @staticmethod
    def _run(job: TrainingJob, threads: int, report: Report, is_stopping: Callable[[], bool]) -> None:
        if job.engine == "local":
            from kg_dist.training.worker import work_alone

            return work_alone(job, report, is_stopping)
        from kg_dist.cluster.ray_train import train_on_ray

        return train_on_ray(job, threads, report, is_stopping)

    def side_by_side(
        self, task: Callable[[Item], Result], items: Sequence[Item], threads: int, folder: AnyPath
    ) -> Iterator[Result]:
        """For tasks that each train on one worker, and meet in that folder. Without Ray they take turns."""
        if self._kind == "local":
            yield from map(task, items)
            return
        from kg_dist.cluster.ray_tasks import RayTasks

        with RayTasks("audit", self._options, 1, lambda event: None, False, self.require_shared, threads) as tasks:
            tasks.begin(folder)
            yield from tasks.each(None, task, items)

    def place_trials(self, trial_store: "TrialStore") -> tuple[int, int]:
        """How many trials run at once, and each worker's threads."""
        config, most = trial_store.shared, defaults.most_trials(trial_store.shared)
        if self._on_cluster:
            return place_trials(config, machines(), "the cluster", True, most)
        if not self._options.gpu:
            workers = self._options.workers
            largest = max(estimate(trial_store.graph, each).peak(workers) for each in trial_store.sample_configs())
            most = min(most, machine_memory() // (workers * largest))
        return place_trials(config, [this_machine(self._options.gpu)], "this machine", False, most)

    def sweep(self, trial_store: "TrialStore", at_once: int, threads: int, is_stopping: Callable[[], bool]) -> None:
        from kg_dist.cluster.ray_tune import tune_on_ray

        log.info("Running trials under Ray Tune, %d at a time.", at_once)
        tune_on_ray(trial_store, at_once, threads, is_stopping)


def map_batches(
    options: ClusterOptions,
    model: "LoadedModel",
    task: "Callable[[LoadedModel, Item], Result]",
    batches: Iterable[Item],
) -> Iterator[Result]:
    """As Ray tasks if there is a cluster."""
    if address := cluster_address(options):
        from kg_dist.cluster.ray_predictions import map_on_ray

        return map_on_ray(address, options, model, task, list(batches))
    return map(partial(task, model), batches)

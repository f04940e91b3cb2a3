"""What every worker of a run does, from the prepared graph to the saved model and its metrics."""

import socket
from collections.abc import Callable
from itertools import chain

import torch

from kg_dist.config.schema import Config
from kg_dist.core.events import Note, Report
from kg_dist.core.memory import machine_memory
from kg_dist.distributed.group import Group
from kg_dist.sampling.neighbourhoods import sampler_name
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.run import RunFolder
from kg_dist.training.diagnostics.arithmetic import describe_arithmetic
from kg_dist.training.diagnostics.memory import estimate, refuse_unless_it_fits
from kg_dist.training.finalisation import finalise
from kg_dist.training.job import TrainingJob
from kg_dist.training.loop import TrainingLoop
from kg_dist.training.step import Trainer


def _never() -> bool:
    return False


def work(job: TrainingJob, group: Group, report: Report, is_stopping: Callable[[], bool] = _never) -> None:
    """Collective. Only rank zero's `report` is called. Raises `Stopped` after a checkpoint if `is_stopping`."""
    config, graph, run = job.config, PreparedGraph(job.graph), RunFolder(job.run)
    report = report if group.is_rank_zero else lambda event: None
    refuse_unless_it_fits(estimate(graph, config), config, group.size, _least_free_bytes(config, group))
    trainer = Trainer(config, graph, group)
    for warning in dict.fromkeys(chain(*group.gather(trainer.warnings))):
        report(Note(warning, is_warning=True))
    report(Note(_describe(job, trainer)))
    loop = TrainingLoop(config, graph, run, trainer, report, is_stopping, job.pretrained)
    if group.is_rank_zero:
        run.begin(config, graph.fingerprint)
    group.wait_for_all()
    loop.run(job.last_epoch)
    if job.last_epoch is None:
        finalise(job, graph, trainer, loop, loop.go_back_to_best(), report)


def work_alone(
    job: TrainingJob, report: Report, is_stopping: Callable[[], bool] = _never, threads: int | None = None
) -> None:
    """Train in this process, and leave its threads as they were."""
    options, before = job.config.cluster, torch.get_num_threads()
    torch.set_num_threads(threads or options.threads or before)
    try:
        with torch.enable_grad():
            work(job, Group(device=torch.device("cuda:0" if options.gpu else "cpu")), report, is_stopping)
    finally:
        torch.set_num_threads(before)


def _least_free_bytes(config: Config, group: Group) -> int:
    """The memory of the worker that has the least."""
    if config.cluster.memory_gb:
        return int(config.cluster.memory_gb * 1e9)
    if group.device.type == "cuda":
        return min(group.gather(torch.cuda.get_device_properties(group.device).total_memory))
    sharing = group.gather(socket.gethostname()).count(socket.gethostname())
    return min(group.gather(machine_memory() // sharing))


def _describe(job: TrainingJob, trainer: Trainer) -> str:
    model, group, arithmetic = job.config.model, trainer.group, describe_arithmetic(trainer)
    where = f"on {group.size} Ray Train worker{'s' * (group.size > 1)}" if job.engine == "ray" else "in this process"
    sampler = f"{sampler_name(job.config)} sampler, " if trainer.loader.sampler else ""
    how = f"{group.device.type}, {sampler}{arithmetic['kernels']} kernels, {arithmetic['precision']}"
    return f"Training {model.encoder} + {model.scorer} {where} ({how})."

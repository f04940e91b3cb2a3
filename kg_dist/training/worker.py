"""What every worker of a run does, from the prepared graph to the saved model and its metrics."""

import resource
import socket
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from kg_dist.config import Config
from kg_dist.evaluation.evaluator import Evaluator
from kg_dist.events import Note, Report
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.model import ModelWriter
from kg_dist.store.run import RunFolder
from kg_dist.training.group import Group
from kg_dist.training.learner import Learner
from kg_dist.training.loop import TrainingLoop
from kg_dist.training.neighbourhoods import sampler_name
from kg_dist.training.table import ShardedTable


@dataclass(frozen=True)
class TrainingJob:
    config: Config
    """With every default settled."""
    graph: Path
    run: Path
    engine: str


def work(job: TrainingJob, group: Group, report: Report) -> None:
    """Collective. Only the leader's `report` is called."""
    config, graph, run = job.config, PreparedGraph(job.graph), RunFolder(job.run)
    report = report if group.leads else lambda event: None
    learner = Learner(config, graph, group)
    report(Note(_describe(job, group)))
    loop = TrainingLoop(config, graph, run, learner, report)
    epoch = loop.run()

    report(Note(f"Evaluating the model of epoch {epoch}."))
    started = time.perf_counter()
    vectors = learner.encode_all()
    evaluator = Evaluator(config, graph, learner.scorer, vectors)
    results = {split: evaluator.split(split) for split in ("valid", "test")}
    eval_seconds = time.perf_counter() - started
    _save_model(config, graph, run, learner, vectors, epoch)

    workers = group.gather(_describe_worker(group))
    train_seconds = sum(record["seconds"] for record in loop.history)
    evaluated = sum(result["triples"] for result in results.values() if result)
    speed = {
        "train_seconds": train_seconds,
        "train_triples_per_second": graph.triple_count("train") * len(loop.history) / train_seconds,
        "eval_triples_per_second": evaluated / eval_seconds if evaluated else None,
    }
    if group.leads:
        how = {"engine": job.engine, "sampler": sampler_name(config), "kernel": _kernel_name(config, group)}
        epochs = {"best_epoch": epoch, "resumed_from_epoch": loop.resumed_from}
        run.finish({**results, "speed": speed, "workers": workers, **how, **epochs})


def work_alone(job: TrainingJob, report: Report) -> None:
    """Train in this process, and leave its threads and random state as they were."""
    options, threads = job.config.cluster, torch.get_num_threads()
    torch.set_num_threads(options.threads or threads)
    try:
        with torch.random.fork_rng(devices=[0] if options.gpu else []):
            work(job, Group(device=torch.device("cuda:0" if options.gpu else "cpu")), report)
    finally:
        torch.set_num_threads(threads)


def _save_model(
    config: Config, graph: PreparedGraph, run: RunFolder, learner: Learner, vectors: ShardedTable, epoch: int
) -> None:
    group = learner.group
    writer = ModelWriter(run.model, group.size)
    if group.leads:
        writer.clear()
    group.wait_for_all()
    writer.entities(group.rank, vectors.start, learner.table.rows, vectors.rows)
    group.wait_for_all()
    if group.leads:
        writer.finish(config, graph, learner.scorer.state_dict(), epoch)


def _kernel_name(config: Config, group: Group) -> str | None:
    if config.model.encoder != "router":
        return None
    return config.router.kernel if group.device.type == "cpu" else "eager"


def _describe(job: TrainingJob, group: Group) -> str:
    config = job.config
    where = f"on {group.size} Ray Train worker{'s' * (group.size > 1)}" if job.engine == "ray" else "in this process"
    kernel = _kernel_name(config, group)
    routing = f", {sampler_name(config)} sampler, {kernel} kernel" if kernel else ""
    return f"Training {config.model.encoder} + {config.model.scorer} {where} ({group.device.type}{routing})."


def _describe_worker(group: Group) -> dict[str, Any]:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"node": socket.gethostname(), "device": str(group.device), "peak_memory_bytes": peak}

"""What every worker of a run does, from the prepared graph to the saved model and its metrics."""

import resource
import socket
import sys
import time
from collections.abc import Callable
from itertools import chain
from typing import Any

import torch

from kg_dist.config.schema import Config
from kg_dist.core.events import Note, Report
from kg_dist.core.memory import machine_memory
from kg_dist.distributed.group import Group
from kg_dist.distributed.vectors import Vectors
from kg_dist.evaluation.evaluator import Evaluator
from kg_dist.ops.catalogue import EAGER
from kg_dist.sampling.neighbourhoods import sampler_name
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.model import ROWS, VECTORS, ModelWriter
from kg_dist.store.run import RunFolder
from kg_dist.training.encoded import EncodedVectors
from kg_dist.training.job import TrainingJob
from kg_dist.training.learner import Learner
from kg_dist.training.loop import TrainingLoop
from kg_dist.training.memory import estimate, refuse_unless_it_fits


def _never() -> bool:
    return False


def work(job: TrainingJob, group: Group, report: Report, is_stopping: Callable[[], bool] = _never) -> None:
    """Collective. Only rank zero's `report` is called. Raises `Stopped` after a checkpoint if `is_stopping`."""
    config, graph, run = job.config, PreparedGraph(job.graph), RunFolder(job.run)
    report = report if group.is_rank_zero else lambda event: None
    refuse_unless_it_fits(estimate(graph, config), config, group.size, _least_room(config, group))
    learner = Learner(config, graph, group)
    for warning in dict.fromkeys(chain(*group.gather(learner.warnings))):
        report(Note(warning, is_warning=True))
    report(Note(_describe(job, learner)))
    loop = TrainingLoop(config, graph, run, learner, report, is_stopping, job.pretrained)
    if group.is_rank_zero:
        run.begin(config, graph.fingerprint)  # Only now, so that a refusal leaves a finished run finished.
    loop.run(job.last_epoch)
    if job.last_epoch is None:
        conclude(job, graph, learner, loop, loop.go_back_to_best(), report)


def conclude(
    job: TrainingJob, graph: PreparedGraph, learner: Learner, loop: TrainingLoop, epoch: int, report: Report
) -> None:
    """Collective. Evaluate the learner, which stands at that epoch, and save its model and metrics."""
    config, run, group = job.config, RunFolder(job.run), learner.group
    report(Note(f"Evaluating the model of epoch {epoch}."))
    writer = _cleared_model(run, group)
    started = time.perf_counter()
    predictor, files = learner.predictor(), {}
    vectors = predictor.vectors
    if isinstance(vectors, EncodedVectors):
        # Encoding takes much longer than reading, so it is done once, straight into the model.
        files[VECTORS] = _write_table(writer, VECTORS, vectors)
        vectors.read_blocks_from(writer.written(VECTORS, files[VECTORS]), VECTORS)
    evaluator = Evaluator(config, graph, predictor)
    evaluations = {split: evaluator.split(split) for split in ("valid", "test")}
    results = {split: found.figures if found else None for split, found in evaluations.items()}
    for split, count in (run.noted("in_earlier_train") or {}).items():
        results[split] = (results[split] or {}) | {"in_earlier_train": count}
    eval_seconds = time.perf_counter() - started
    calibration = {name: torch.from_numpy(values) for name, values in evaluator.calibration()._asdict().items()}

    writer.copy_graph(graph, group.rank, group.size)
    tables = {VECTORS: vectors} if vectors is learner.table else {VECTORS: vectors, ROWS: learner.table}
    files |= {name: _write_table(writer, name, table) for name, table in tables.items() if name not in files}

    workers = group.gather(_describe_worker(group))
    train_seconds = sum(record["seconds"] for record in loop.progress.history)
    evaluated = sum(result["triples"] for result in results.values() if result)
    speed = {
        "train_seconds": train_seconds,
        "train_triples_per_second": graph.triple_count("train") * len(loop.progress.history) / train_seconds,
        "eval_triples_per_second": evaluated / eval_seconds if evaluated else None,
    }
    if group.is_rank_zero:
        writer.calibration(calibration)
        writer.finish(config, learner.model.weights(), epoch, files)
        how = {"engine": job.engine, "sampler": sampler_name(config), **_arithmetic(learner)}
        resumed = {
            f"resumed_from_{unit}": n if loop.resumed_from["step"] else None for unit, n in loop.resumed_from.items()
        }
        run.finish({**results, "speed": speed, "workers": workers, **how, "best_epoch": epoch, **resumed})


def work_alone(
    job: TrainingJob, report: Report, is_stopping: Callable[[], bool] = _never, threads: int | None = None
) -> None:
    """Train in this process, and leave its threads and random state as they were."""
    options, before = job.config.cluster, torch.get_num_threads()
    torch.set_num_threads(threads or options.threads or before)
    try:
        with torch.random.fork_rng(devices=[0] if options.gpu else []):
            work(job, Group(device=torch.device("cuda:0" if options.gpu else "cpu")), report, is_stopping)
    finally:
        torch.set_num_threads(before)


def _cleared_model(run: RunFolder, group: Group) -> ModelWriter:
    writer = ModelWriter(run.model)
    if group.is_rank_zero:
        writer.clear()
    group.wait_for_all()
    return writer


def _write_table(writer: ModelWriter, name: str, table: Vectors) -> list[int]:
    return sorted(chain(*table.group.gather(writer.table(name, table.blocks()))))


def _least_room(config: Config, group: Group) -> int:
    """The memory of the worker that has the least."""
    if config.cluster.memory_gb:
        return int(config.cluster.memory_gb * 1e9)
    if group.device.type == "cuda":
        return min(group.gather(torch.cuda.get_device_properties(group.device).total_memory))
    sharing = group.gather(socket.gethostname()).count(socket.gethostname())
    return min(group.gather(machine_memory() // sharing))


def _arithmetic(learner: Learner) -> dict[str, str]:
    """The kernels count as fused unless all of them fell back."""
    precision = str(learner.precision).removeprefix("torch.")
    return {"kernels": "eager" if learner.kernels == EAGER else "fused", "precision": precision}


def _describe(job: TrainingJob, learner: Learner) -> str:
    model, group, arithmetic = job.config.model, learner.group, _arithmetic(learner)
    where = f"on {group.size} Ray Train worker{'s' * (group.size > 1)}" if job.engine == "ray" else "in this process"
    sampler = f"{sampler_name(job.config)} sampler, " if learner.loader.sampler else ""
    how = f"{group.device.type}, {sampler}{arithmetic['kernels']} kernels, {arithmetic['precision']}"
    return f"Training {model.encoder} + {model.scorer} {where} ({how})."


def _describe_worker(group: Group) -> dict[str, Any]:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"node": socket.gethostname(), "device": str(group.device), "peak_memory_bytes": peak}

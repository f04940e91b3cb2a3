"""Memory and speed of training as the graph and the workers grow, on generated graphs with four triples per entity.

Usage: python benchmarks/scale.py FOLDER [KEY=VALUE...]
FOLDER keeps the graphs between runs, and needs 25 GB.

The workers are processes of one thread under gloo, which run what Ray Train's workers run. An epoch would take a
quarter of an hour, so they stop early, and then evaluate and save as at the end of a run.
"""

import json
import os
import shutil
import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple

import torch
import torch.distributed as dist
import torch.multiprocessing
from common import generated, spread

from kg_dist import defaults
from kg_dist.cluster.environment import LOOPBACK_INTERFACE
from kg_dist.events import Event, Steps
from kg_dist.options import build_config, parse_assignments
from kg_dist.results import in_bytes
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.run import RunFolder
from kg_dist.training.group import Group
from kg_dist.training.job import Stopped, TrainingJob
from kg_dist.training.learner import Learner
from kg_dist.training.loop import TrainingLoop
from kg_dist.training.memory import estimate
from kg_dist.training.worker import conclude

SMALL, LARGE, TRIPLES_PER_ENTITY = 1_000_000, 10_000_000, 4
WARM_STEPS, TIMED_STEPS, TURNS = 64, 512, 3


class Measured(NamedTuple):
    step_seconds: float
    checkpoint_seconds: float
    sent_per_step: float
    """Bytes that the first worker sent over the network."""
    peak: int | None
    """The largest of any worker, from start-up to the saved model."""


def prepared(folder: Path, entities: int) -> PreparedGraph:
    graph = folder / f"graph-{entities}"
    if not graph.exists():
        command = [sys.executable, "-m", "kg_dist", "prepare", "--out", str(graph)]
        file = generated(folder, entities * TRIPLES_PER_ENTITY, TRIPLES_PER_ENTITY)
        if os.spawnv(os.P_WAIT, sys.executable, [*command, str(file)]):
            sys.exit(f"Could not prepare {file}.")
    return PreparedGraph(graph)


def loopback_bytes() -> int:
    line = next(line for line in Path("/proc/net/dev").read_text().splitlines() if line.split()[0] == "lo:")
    return int(line.split()[1])


def worker(rank: int, workers: int, job: TrainingJob, to_the_end: bool) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK_INTERFACE
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{job.run}/meeting", world_size=workers, rank=rank)
    marks: dict[int, tuple[float, int]] = {}

    def mark(event: Event) -> None:
        if isinstance(event, Steps):
            marks[event.done] = (time.perf_counter(), loopback_bytes())

    graph, last = PreparedGraph(job.graph), WARM_STEPS + TIMED_STEPS
    learner = Learner(job.config, graph, Group.from_torch_distributed())
    loop = TrainingLoop(job.config, graph, RunFolder(job.run), learner, mark, lambda: last in marks)
    try:
        loop.run()
    except Stopped:
        checkpoint = time.perf_counter() - marks[last][0]
    seconds, sent = ((end - start) / TIMED_STEPS for start, end in zip(marks[WARM_STEPS], marks[last], strict=True))
    if rank == 0:
        Path(f"{job.run}/measured.json").write_text(json.dumps([seconds, checkpoint, sent / workers]))
    if to_the_end:
        loop.progress.history.append({"seconds": loop.progress.seconds})
        conclude(job, graph, learner, loop, 1, mark)
    dist.destroy_process_group()


def measure(graph: PreparedGraph, options: dict[str, str], workers: int, to_the_end: bool) -> Measured:
    run = Path(str(graph.folder)).with_name("run")
    shutil.rmtree(run, ignore_errors=True)
    run.mkdir()
    os.sync()
    # More queries would take longer, but no more memory.
    config = build_config({"eval.max_triples": 128, **options})
    config = defaults.for_training(config, graph.entity_count, graph.triple_count("train"))
    torch.multiprocessing.spawn(worker, (workers, TrainingJob(config, graph.folder, run, "local"), to_the_end), workers)
    peak = max(entry["peak_memory_bytes"] for entry in RunFolder(run).metrics()["workers"]) if to_the_end else None
    measured = Measured._make([*json.loads((run / "measured.json").read_text()), peak])
    if peak:
        sizes = {part: sum(f.stat().st_size for f in (run / part).rglob("*")) for part in ("checkpoints", "model")}
        print(
            f"{graph.entity_count:,} entities, {workers} workers: peak {peak / 1e9:.2f} GB (estimated "
            f"{estimate(graph, config).peak(workers) / 1e9:.2f}); checkpoint {in_bytes(sizes['checkpoints'])} in "
            f"{measured.checkpoint_seconds:.1f} s; model {in_bytes(sizes['model'])}; "
            f"{in_bytes(int(measured.sent_per_step))} sent per worker and step.",
            flush=True,
        )
    shutil.rmtree(run)
    return measured


def main(folder: Path, options: dict[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    small, large = prepared(folder, SMALL), prepared(folder, LARGE)
    cases = {"1M, one worker": (small, 1), "10M, one worker": (large, 1), "10M, two workers": (large, 2)}
    turns = [[measure(graph, options, count, turn == 0) for graph, count in cases.values()] for turn in range(TURNS)]
    for name, runs in zip(cases, zip(*turns, strict=True), strict=True):
        print(f"{name}: {1000 * statistics.median(run.step_seconds for run in runs):.1f} ms a step.")
    _, one, two = (measured.peak or 0 for measured in turns[0])
    print(f"Peak memory of each of two workers over one's: {two / one:.2f}.")
    print(f"A step with 10M entities over 1M: {spread([t[1].step_seconds / t[0].step_seconds for t in turns])}.")
    print(f"Speed of two workers over one: {spread([t[1].step_seconds / t[2].step_seconds for t in turns])}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), parse_assignments(sys.argv[2:]))

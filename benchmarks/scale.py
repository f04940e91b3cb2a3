"""Memory and speed of training as the graph and the workers grow, on generated graphs with four triples per entity.

Usage: python benchmarks/scale.py FOLDER [KEY=VALUE...]
FOLDER keeps the graphs between runs, and needs 25 GB. The benchmark needs Linux and 16 GB of memory.

The workers are processes of one thread under gloo, which run what Ray Train's workers run. The runs take turns of a
few seconds, so that all meet the same noise. An epoch would take half an hour, so each then stops with a checkpoint,
and evaluates and saves as at the end of a run.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing.synchronize import Barrier
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing
from common import generated, spread

from kg_dist.cluster.environment import LOOPBACK_INTERFACE
from kg_dist.config import defaults
from kg_dist.config.parsing import build_config, parse_assignments
from kg_dist.core.events import Event, Steps
from kg_dist.distributed.group import Group
from kg_dist.distributed.scheduling import pin_to_cpus
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.run import RunFolder
from kg_dist.training.diagnostics.memory import estimate
from kg_dist.training.finalisation import finalise
from kg_dist.training.job import Stopped, TrainingJob
from kg_dist.training.loop import TrainingLoop
from kg_dist.training.step import Trainer

SMALL, LARGE, TRIPLES_PER_ENTITY = 1_000_000, 10_000_000, 4
STEPS_PER_TURN, TURNS = 64, 16
LONGEST_WAIT = 1800


def prepared(folder: Path, entities: int) -> Path:
    if not (graph := folder / f"graph-{entities}").exists():
        file = generated(folder, entities * TRIPLES_PER_ENTITY, TRIPLES_PER_ENTITY)
        subprocess.run([sys.executable, "-m", "kg_dist", "prepare", file, "--out", graph], check=True)
    return graph


def loopback_bytes() -> int:
    return next(int(line.split()[1]) for line in Path("/proc/net/dev").read_text().splitlines() if " lo:" in line)


def worker(rank: int, workers: int, job: TrainingJob, baton: Barrier) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK_INTERFACE
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{job.run}/meeting", world_size=workers, rank=rank)
    pin_to_cpus(group := Group.from_torch_distributed(), threads=1)
    pauses: list[float] = []

    def pause(event: Event) -> None:
        if isinstance(event, Steps) and event.done % STEPS_PER_TURN == 0:
            baton.wait()
            baton.wait()
            pauses.append(time.perf_counter())

    graph = PreparedGraph(job.graph)
    trainer = Trainer(job.config, graph, group)
    loop = TrainingLoop(job.config, graph, RunFolder(job.run), trainer, pause, lambda: len(pauses) > TURNS)
    with suppress(Stopped):
        loop.run()
    Path(f"{job.run}/checkpoint-seconds-{rank}").write_text(json.dumps(time.perf_counter() - pauses[-1]))
    loop.progress.history.append({"seconds": loop.progress.seconds})
    finalise(job, graph, trainer, loop, 1, pause)
    dist.destroy_process_group()


class Run:
    def __init__(self, folder: Path, entities: int, workers: int, options: dict[str, str]) -> None:
        """Returns after a first turn, which is not timed."""
        self._graph, self._workers = PreparedGraph(prepared(folder, entities)), workers
        self._folder = folder / f"run-{entities}-{workers}"
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        # More queries would take longer, but no more memory.
        config = build_config({"eval.max_triples": 128, "rules.enabled": False, **options})
        self._config = defaults.for_training(config, entities, self._graph.triple_count("train"))
        self._baton = torch.multiprocessing.get_context("spawn").Barrier(workers + 1, timeout=LONGEST_WAIT)
        job = TrainingJob(self._config, self._graph.folder, self._folder, "local")
        self._processes = torch.multiprocessing.spawn(worker, (workers, job, self._baton), workers, join=False)
        self._baton.wait()
        self.step_seconds: list[float] = []
        self._sent = 0

    def take_turn(self) -> None:
        self._sent -= loopback_bytes()
        self._baton.wait()
        started = time.perf_counter()
        self._baton.wait()
        self.step_seconds.append((time.perf_counter() - started) / STEPS_PER_TURN)
        self._sent += loopback_bytes()

    def finish(self) -> int:
        """Returns the largest peak of any worker, from start-up to the saved model."""
        self._baton.wait()
        while not self._processes.join():
            pass
        peak = max(entry["peak_memory_bytes"] for entry in RunFolder(self._folder).metrics()["workers"])
        checkpoint, model = (
            sum(file.stat().st_size for file in (self._folder / part).rglob("*")) for part in ("checkpoints", "model")
        )
        print(
            f"{self._graph.entity_count:,} entities on {self._workers}: "
            f"{1000 * statistics.mean(self.step_seconds):.1f} ms a step, "
            f"{self._sent / self._workers / STEPS_PER_TURN / TURNS / 1e6:.1f} MB sent by a worker in it; "
            f"peak {peak / 1e9:.2f} GB, estimated {estimate(self._graph, self._config).peak(self._workers) / 1e9:.2f}; "
            f"checkpoint {checkpoint / 1e9:.2f} GB in {float((self._folder / 'checkpoint-seconds-0').read_text()):.1f} "
            f"s; model {model / 1e9:.2f} GB.",
            flush=True,
        )
        shutil.rmtree(self._folder)
        return peak


def time_ratio(slower: Run, faster: Run) -> str:
    by_turn = [a / b for a, b in zip(slower.step_seconds, faster.step_seconds, strict=True)]
    return f"{sum(slower.step_seconds) / sum(faster.step_seconds):.2f}; by turn {spread(by_turn)}"


def main(folder: Path, options: dict[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    runs = small, one, two = [Run(folder, *case, options) for case in ((SMALL, 1), (LARGE, 1), (LARGE, 2))]
    for run in runs * TURNS:
        run.take_turn()
    print(f"A step with 10M entities over one with 1M: {time_ratio(one, small)}.")
    print(f"Speed of two workers over one's: {time_ratio(one, two)}.", flush=True)
    _, alone, shared = (run.finish() for run in runs)
    print(f"Peak memory of each of two workers over one's: {shared / alone:.2f}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), parse_assignments(sys.argv[2:]))

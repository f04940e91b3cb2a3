"""The embedding's MRR by the number of workers, which may exceed the cores: they are plain processes under gloo.

Usage: python benchmarks/quality_by_workers.py FOLDER GRAPH 1,2,8 [every-step] [KEY=VALUE...]
FOLDER keeps the prepared graph. every-step: DDP also reduces the shared weights' gradients at every step.
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing
from torch.nn.parallel import DistributedDataParallel

import kg_dist
from kg_dist.cluster.environment import LOOPBACK_INTERFACE
from kg_dist.config.parsing import build_config, parse_assignments
from kg_dist.distributed.group import Group
from kg_dist.graph.options import resolve_for_graph
from kg_dist.store.graph import PreparedGraph
from kg_dist.store.run import RunFolder
from kg_dist.training import step
from kg_dist.training.job import TrainingJob
from kg_dist.training.objective import Objective
from kg_dist.training.worker import work


def reduced_at_every_step(*arguments: Any) -> torch.nn.Module:
    """In a group of its own, since another thread fetches rows meanwhile."""
    return DistributedDataParallel(Objective(*arguments), process_group=dist.new_group())


def worker(rank: int, job: TrainingJob, is_every_step: bool) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK_INTERFACE
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{job.run}/meeting", world_size=job.config.cluster.workers, rank=rank)
    if is_every_step:
        vars(step)["Objective"] = reduced_at_every_step
    work(job, Group.from_torch_distributed(), lambda event: None)
    dist.destroy_process_group()


def main(folder: Path, source: str, counts: list[int], is_every_step: bool, options: dict[str, Any]) -> None:
    graph = PreparedGraph(kg_dist.prepare(source, out=folder / Path(source).name))
    for workers in counts:
        config = resolve_for_graph(build_config({"rules.enabled": False, "cluster.workers": workers} | options), graph)
        with tempfile.TemporaryDirectory() as run:
            job = TrainingJob(config, graph.folder, Path(run), "local")
            torch.multiprocessing.spawn(worker, (job, is_every_step), nprocs=workers)
            metrics = RunFolder(Path(run)).metrics()
        valid, test = (metrics[split]["filtered"]["mrr"] for split in ("valid", "test"))
        print(
            f"{graph.manifest['name']} on {workers}: validation {valid:.4f}, test {test:.4f}; "
            f"{metrics['steps_per_round']} steps a round; {metrics['speed']['train_seconds']:.1f} s.",
            flush=True,
        )


if __name__ == "__main__":
    out, name, listed, *rest = sys.argv[1:]
    assignments = parse_assignments([word for word in rest if word != "every-step"])
    main(Path(out).absolute(), name, list(map(int, listed.split(","))), "every-step" in rest, assignments)

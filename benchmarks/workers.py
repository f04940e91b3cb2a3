"""Two workers of one thread beside one, on FB15k-237 under gloo. A turn is an epoch.

Usage: python benchmarks/workers.py [KEY=VALUE...]

The limit is what the machine allows: the speed of two such processes that train separate models at the same time.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing
from common import spread
from contenders import Ours, prepared

from kg_dist.cluster.environment import LOOPBACK_INTERFACE
from kg_dist.config.parsing import parse_assignments
from kg_dist.distributed.group import Group
from kg_dist.distributed.scheduling import pin_to_cpus
from kg_dist.store.graph import PreparedGraph

TURNS = 5


def worker(rank: int, folder: Path, options: dict[str, str]) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK_INTERFACE
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder.parent}/meeting", world_size=2, rank=rank)
    pin_to_cpus(group := Group.from_torch_distributed(), threads=1)
    graph = PreparedGraph(folder)
    alone, together = Ours(graph, options), Ours(graph, options, group)

    def seconds(run: Ours | None) -> float:
        started = time.perf_counter()
        if run:
            run.turn()
        group.wait_for_all()
        return time.perf_counter() - started

    turns = [[seconds(run) for run in (None if rank else alone, together, alone)] for _ in range(1 + TURNS)][1:]
    if group.is_rank_zero:
        print(f"The speed of two workers over one's: {spread([one / two for one, two, _ in turns])}.")
        print(f"The limit: {spread([2 * one / separate for one, _, separate in turns])}.")
        print(f"An epoch takes one worker {spread([one for one, _, _ in turns])} s.")
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        arguments = prepared("fb15k-237", Path(scratch)).folder, parse_assignments(sys.argv[1:])
        torch.multiprocessing.spawn(worker, arguments, nprocs=2)

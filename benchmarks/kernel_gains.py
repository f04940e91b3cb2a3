"""What each of the smaller CPU kernels saves, in the work that uses it most, on FB15k-237 with one thread.

Usage: python benchmarks/kernel_gains.py
"""

import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from common import spread
from contenders import Ours, prepared, split

from kg_dist.distributed.group import Group
from kg_dist.evaluation.ranks import RankingTask
from kg_dist.ops import catalogue
from kg_dist.store.graph import PreparedGraph

TURNS, STEPS, RANKED = 5, 32, 1000
PLAIN = {"model.encoder": "plain"}
WORK: dict[str, dict[str, Any]] = {
    "bilinear_queries": PLAIN,
    "gather_dropout": PLAIN,
    "multiply": PLAIN | {"model.scorer": "rotate"},
    "listed_distances": PLAIN | {"model.scorer": "transe"},
    "higher_minus_lower": PLAIN | {"model.scorer": "transe"},
}


def saved_fraction(graph: PreparedGraph, kernel: str) -> list[float]:
    without = catalogue.cpu_kernels()._replace(**{kernel: getattr(catalogue.EAGER, kernel)})
    fused, task = Ours(graph, WORK[kernel]), RankingTask(graph, split(graph, "valid")[:RANKED], Group())
    with patch.object(catalogue, "cpu_kernels", lambda: without):
        plain = Ours(graph, WORK[kernel])

    def seconds(run: Ours) -> float:
        if kernel != "higher_minus_lower":
            return run.turn(STEPS)
        started = time.perf_counter()
        run.mrr(task)
        return time.perf_counter() - started

    return [1 - seconds(fused) / seconds(plain) for _ in range(1 + TURNS)][1:]


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        fb15k_237 = prepared("fb15k-237", Path(scratch))
        for name in WORK:
            print(f"{name} saves {spread(saved_fraction(fb15k_237, name))}.", flush=True)

"""The memory that training will need, and what a machine has. Imports no torch, because `prepare` reports it."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kg_dist.config import Config
from kg_dist.errors import UserError
from kg_dist.results import in_bytes
from kg_dist.store.graph import PreparedGraph

TABLES = {"simple": 2, "complex": 2, "quate": 4}
# Python with torch, DGL and Ray, a partition of triples, and the tensors of a default step.
_PROCESS_BYTES = 900_000_000
# The peak for each training triple, while they are sorted for filtered negatives.
_FILTER_BYTES = 160
KEPT_BYTES = 512 * 2**20
"""Up to this size, a process keeps vectors, labels or triples that it would otherwise make or read again."""


class Need(NamedTuple):
    """In bytes."""

    table: int
    """The rows and their optimiser state, which the workers divide among them."""
    each: int
    """What every worker holds besides."""
    neighbours: int
    """The lists, which the workers of a machine map from one file. The system may page them out."""
    is_routed: bool

    def per_worker(self, workers: int) -> int:
        """Without the neighbours."""
        shard = -(-self.table // workers)
        return self.each + shard + shard * (self.is_routed and shard <= KEPT_BYTES)

    def peak(self, workers: int) -> int:
        return self.per_worker(workers) + self.neighbours


def estimate(graph: PreparedGraph, config: Config) -> Need:
    width, is_routed = TABLES.get(config.model.scorer, 1) * config.model.dim, config.model.encoder == "router"
    # A parameter comes with its gradient, DDP's copy of that, and Adam's two moments.
    parameters = 2 * graph.relation_count * width * (1 + config.model.query_bias)
    if config.model.scorer == "transparse":
        parameters += graph.relation_count * (1 + (config.transparse.matrices == "separate")) * width**2 // 3
    neighbours = 0
    if is_routed:
        longest = longest_list(graph, config)
        neighbours = (graph.entity_count + graph.neighbour_count(longest)) * graph.adjacency_integer_size(longest)
    each = _PROCESS_BYTES + 20 * parameters
    if config.train.filtered_negatives:
        each += _FILTER_BYTES * graph.triple_count("train")
    return Need(4 * graph.entity_count * (width + 1), each, neighbours, is_routed)


def longest_list(graph: PreparedGraph, config: Config) -> int:
    return graph.options["prepare.fanout"] if config.router.resample else config.router.neighbours


def machine_memory() -> int:
    """A container's limit, if that is less than the machine has."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):
        return min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory


def refuse_unless_it_fits(need: Need, config: Config, workers: int, room: int) -> None:
    """room: the bytes of the worker that has the least."""
    if need.per_worker(workers) <= room:
        return
    fix = "No number of workers of that size will do: use larger machines"
    if room > need.each + 2 * need.table / 10_000:
        enough = next(count for count in range(workers, 10_002) if need.per_worker(count) <= room)
        kind = "GPUs" if config.cluster.gpu else "machines"
        fix = f"It needs {enough} workers with that much each: use cluster.workers={enough} on enough {kind}"
    raise UserError(
        f"This model needs about {in_bytes(need.per_worker(workers))} per worker at cluster.workers={workers}, but a "
        f"worker has {in_bytes(room)} (see cluster.memory_gb). {fix}, or a smaller model.dim."
    )

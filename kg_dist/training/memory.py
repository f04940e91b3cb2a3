"""The memory that training will need. Imports no torch, because `prepare` reports it."""

from kg_dist.config import Config
from kg_dist.store.graph import PreparedGraph

TABLES = {"simple": 2, "complex": 2, "quate": 4}
# Python with torch and DGL, a partition of triples, and a step's own tensors.
_PROCESS_BYTES = 900_000_000


def memory_per_worker(graph: PreparedGraph, config: Config) -> int:
    """An estimate of the peak, in bytes."""
    width = TABLES.get(config.model.scorer, 1) * config.model.dim
    rows = -(-graph.entity_count // config.cluster.workers)
    # The router keeps the encoded vectors beside the rows.
    needed = _PROCESS_BYTES + rows * 4 * (width + 1) * (2 if config.model.encoder == "router" else 1)
    if config.model.encoder == "router":
        longest = graph.options["prepare.fanout"] if config.router.resample else config.router.neighbours
        needed += 8 * sum((1 + min(length, longest)) * count for length, count in graph.manifest["neighbour_lists"])
    if config.model.scorer == "transparse":
        # Each relation's matrices, with their gradients and Adam's two moments.
        needed += graph.relation_count * (2 if config.transparse.matrices == "separate" else 1) * width**2 * 4
    return needed

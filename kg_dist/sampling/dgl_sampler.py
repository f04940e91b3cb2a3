"""DGL's minibatch neighbour sampler."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from kg_dist.graph.adjacency import Adjacency
from kg_dist.sampling.neighbours import NeighbourSampler

# Unless told its backend, DGL prints a notice and writes a file in the user's home.
os.environ["DGLBACKEND"] = "pytorch"
import dgl


@functools.cache
def _drawing_thread() -> ThreadPoolExecutor:
    """DGL mixes into a seed how many threads drew before this one, so only the first repeats a draw anywhere."""
    thread = ThreadPoolExecutor(1, initializer=dgl.utils.set_num_threads, initargs=(1,))
    thread.submit(dgl.seed, 0).result()
    return thread


class DglSampler(NeighbourSampler):
    """Calls `sample_neighbors`, the core of DGL's `NeighborSampler`, on a graph that shares the adjacency's memory.

    DGL chooses the edges and drops the excluded ones. Its message-flow graphs are not built: they take five times as
    long, and a `Block` is padded to one shape, which the routing kernels need.
    """

    name = "dgl"

    def __init__(self, adjacency: Adjacency, fanout: int) -> None:
        super().__init__(adjacency, fanout)
        self._drawing = _drawing_thread()
        offsets, neighbours, _ = adjacency
        edges_in_stored_order = offsets.new_empty(0)
        self._graph = dgl.graph(("csc", (offsets, neighbours, edges_in_stored_order)), num_nodes=len(offsets) - 1)

    def _sample_edges(
        self, entities: Tensor, starts: Tensor, degrees: Tensor, seed: int | None, excluded: Tensor | None
    ) -> Tensor:
        if seed is not None:
            return self._drawing.submit(self._draw_seeded, entities, seed, excluded).result()
        edges = self._draw(entities, -1, excluded)
        if degrees.max() <= self._fanout:
            return edges
        return edges[edges - starts[torch.searchsorted(starts, edges, right=True) - 1] < self._fanout]

    def _draw_seeded(self, entities: Tensor, seed: int, excluded: Tensor | None) -> Tensor:
        dgl.seed(seed)
        return self._draw(entities, self._fanout, excluded)

    def _draw(self, entities: Tensor, fanout: int, excluded: Tensor | None) -> Tensor:
        kind = self._graph.idtype
        excluded = excluded.to(kind) if excluded is not None and len(excluded) else None
        frontier = dgl.sampling.sample_neighbors(
            self._graph, entities.to(kind), fanout, copy_ndata=False, exclude_edges=excluded
        )
        # DGL shuffles even a list that it takes whole, and the order would change the rounding of sums.
        edges = frontier.edata[dgl.EID]
        edges.numpy().sort()
        return edges

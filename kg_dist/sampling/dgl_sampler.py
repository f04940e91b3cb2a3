"""DGL's minibatch neighbour sampler."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

from torch import Tensor

from kg_dist.sampling.neighbours import Adjacency, NeighbourSampler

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
    """Calls `sample_neighbors`, the core of DGL's `NeighborSampler`, whose message-flow graphs routing has no use for.

    The graph shares the adjacency's memory.
    """

    name = "dgl"

    def __init__(self, adjacency: Adjacency, fanout: int) -> None:
        super().__init__(adjacency, fanout)
        self._drawing = _drawing_thread()
        edges_in_stored_order = adjacency.offsets.new_empty(0)
        self._graph = dgl.graph(("csc", (*adjacency, edges_in_stored_order)), num_nodes=len(adjacency.offsets) - 1)

    def _pick_edges(self, entities: Tensor, starts: Tensor, degrees: Tensor, seed: int | None) -> Tensor:
        if seed is None:
            edges = self._draw(entities, -1)
            if degrees.max() <= self._fanout:
                return edges
            return edges[edges - starts.repeat_interleave(degrees) < self._fanout]
        return self._drawing.submit(self._draw_seeded, entities, seed).result()

    def _draw_seeded(self, entities: Tensor, seed: int) -> Tensor:
        dgl.seed(seed)
        return self._draw(entities, self._fanout)

    def _draw(self, entities: Tensor, fanout: int) -> Tensor:
        frontier = dgl.sampling.sample_neighbors(self._graph, entities.to(self._graph.idtype), fanout, copy_ndata=False)
        # DGL shuffles even a list that it takes whole, and the order would change the rounding of sums.
        edges = frontier.edata[dgl.EID]
        edges.numpy().sort()
        return edges

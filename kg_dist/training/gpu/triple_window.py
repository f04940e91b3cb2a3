"""An epoch's triples on a device: a ring of fixed size, into which one partition after another is shuffled."""

from collections.abc import Generator
from contextlib import closing
from itertools import accumulate

import torch
from torch import Tensor

from kg_dist.core.hashing import Purpose, derived_seed
from kg_dist.distributed.transfer import to_device
from kg_dist.ops.randomness import random_bits
from kg_dist.sampling.prefetch import prefetched
from kg_dist.sampling.triples import partition_order
from kg_dist.store.graph import PreparedGraph, shard_range

_BYTES_PER_TRIPLE = 16
_Columns = tuple[Tensor, ...]
"""Triples [n, 3], and their weights [n] if they have any."""


class TripleWindow:
    def __init__(self, graph: PreparedGraph, batch_size: int, seed: int, device: torch.device, free_bytes: int) -> None:
        """If all partitions fit in `free_bytes`, they stay on the device. Otherwise another thread streams them in."""
        self._graph, self._batch_size, self._seed, self._device = graph, batch_size, seed, device
        self._count = graph.triple_count("train")
        self._length = -(-self._count // graph.partitions) + min(batch_size, self._count)
        weights = [] if graph.mean_weight is None else [torch.zeros(self._length, device=device)]
        self._ring = (torch.zeros(self._length, 3, dtype=torch.int32, device=device), *weights)
        fits = _BYTES_PER_TRIPLE * self._count <= free_bytes
        self._kept = [self._moved(part) for part in range(graph.partitions)] if fits else None

    def batch_sizes(self, epoch: int, skip: int) -> Generator[int, None, None]:
        """Of the epoch's batches after the first `skip`. Each is in the ring until the next size is asked for."""
        order, position = partition_order(self._graph, self._seed, epoch), skip * self._batch_size
        shards = (shard_range(self._count, part, len(order)) for part in order)
        stops = accumulate(stop - first for first, stop in shards)
        needed = [(part, stop) for part, stop in zip(order, stops, strict=True) if stop > position]
        stored = (self._kept[part] if self._kept else self._moved(part) for part, _ in needed)
        with closing(stored if self._kept else prefetched(stored)) as partitions:
            for (part, stop), columns in zip(needed, partitions, strict=True):
                rows = torch.arange(len(columns[0]), device=self._device)
                shuffled = random_bits(derived_seed(self._seed, Purpose.SHUFFLE, epoch, part), rows).argsort()
                places = (rows + (stop - len(rows))) % self._length
                for ring, column in zip(self._ring, columns, strict=True):
                    ring.index_copy_(0, places, column.index_select(0, shuffled))
                while position < (end := min(position + self._batch_size, self._count)) <= stop:
                    yield end - position
                    position = end

    def take(self, positions: Tensor) -> tuple[Tensor, Tensor | None]:
        """positions: [n], within the epoch; returns their triples [n, 3] and weights."""
        triples, *weights = (ring.index_select(0, positions % self._length) for ring in self._ring)
        return triples.long(), weights[0] if weights else None

    def _moved(self, part: int) -> _Columns:
        triples, weights = self._graph.training_part(part)
        columns = torch.from_numpy(triples).int(), *([] if weights is None else [torch.tensor(weights)])
        return to_device(columns, self._device)

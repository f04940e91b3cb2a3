"""Every entity's vector, to be looked at a block at a time, wherever it comes from."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from kg_dist.core import memory
from kg_dist.distributed.group import Group
from kg_dist.graph.blocks import compact
from kg_dist.store.graph import shard_range

BLOCK_BYTES = 32 * 2**20


class Vectors(ABC):
    """Each worker answers for one range of ids. All methods are collective."""

    def __init__(self, group: Group, count: int, width: int) -> None:
        self.group, self.count, self.width = group, count, width
        self.start, self.stop = shard_range(count, group.rank, group.size)

    @abstractmethod
    def take(self, ids: Tensor) -> Tensor:
        """ids: [n], distinct and rising, of any worker's range; returns [n, width]."""

    @abstractmethod
    def blocks(self) -> Iterator[tuple[int, Tensor]]:
        """This worker's range: a first id, and [rows, width] from it on. A block may be empty."""

    def lookup(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """ids: of any shape and with repeats. Returns vectors to read, each at most once, and each id's position."""
        distinct, positions = compact(ids.cpu().numpy().ravel())
        device = self.group.device
        return self.take(torch.from_numpy(distinct).to(device)), torch.from_numpy(positions).view(ids.shape).to(device)

    def gather(self, ids: ArrayLike) -> Tensor:
        """[*ids.shape, width], in the order asked."""
        distinct, positions = self.lookup(torch.from_numpy(np.array(ids, dtype=np.int64)))
        return distinct[positions]

    @property
    def is_small(self) -> bool:
        """The same on every worker."""
        return 4 * self.count * self.width <= memory.KEPT_BYTES * self.group.size

    @property
    def block_rows(self) -> int:
        return max(1, BLOCK_BYTES // (4 * self.width))

    def block_ranges(self) -> Iterator[tuple[int, int]]:
        """As many on every worker, so that they can take turns together."""
        rows = self.block_rows
        for offset in range(0, -(-self.count // self.group.size), rows):
            yield min(self.start + offset, self.stop), min(self.start + offset + rows, self.stop)


class PatchedVectors(Vectors):
    """Other vectors for some ids, which are rising. Those beyond the old ones follow them without a gap."""

    def __init__(self, old: Vectors, ids: NDArray[np.int64], vectors: Tensor) -> None:
        super().__init__(old.group, max(old.count, int(ids[-1]) + 1), old.width)
        self._old, self._ids, self._vectors = old, ids, vectors

    @classmethod
    def of(cls, old: Vectors, ids: NDArray[np.int64], vectors: Tensor) -> Vectors:
        return cls(old, ids, vectors) if len(ids) else old

    def take(self, ids: Tensor) -> Tensor:
        found = self._old.take(ids.clamp(max=self._old.count - 1))
        places = ids.numpy().searchsorted(self._ids)
        is_asked = ids.numpy().take(places, mode="clip") == self._ids if len(ids) else np.zeros(len(places), bool)
        found.numpy()[places[is_asked]] = self._vectors.numpy()[is_asked]
        return found

    def blocks(self) -> Iterator[tuple[int, Tensor]]:
        for first, block in self._old.blocks():
            own = slice(*self._ids.searchsorted([first, first + len(block)]))
            yield (
                first,
                block.index_copy(0, torch.from_numpy(self._ids[own] - first), self._vectors[own])
                if own.stop > own.start
                else block,
            )
        if self.count > self._old.count:
            yield self._old.count, self._vectors[self._old.count - self.count :]

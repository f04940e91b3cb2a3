"""Vectors in files, for a process that sees them all."""

from collections.abc import Iterator

import torch
from torch import Tensor

from kg_dist.distributed.group import Group
from kg_dist.distributed.table import ShardedTable
from kg_dist.distributed.vectors import Vectors
from kg_dist.store.tensors import RowFiles


class StoredVectors(Vectors):
    def __init__(self, files: RowFiles, name: str, count: int, width: int) -> None:
        super().__init__(Group(), count, width)
        self._files, self._name = files, name

    def in_memory_if_small(self) -> Vectors:
        return ShardedTable.holding(self) if self.is_small else self

    def take(self, ids: Tensor) -> Tensor:
        return self._files.take(self._name, ids) if len(ids) else torch.empty(0, self.width)

    def blocks(self) -> Iterator[tuple[int, Tensor]]:
        return ((first, tensors[self._name]) for first, tensors in self._files.blocks(0, self.count))

"""Vectors in files, for a process that sees them all."""

from collections.abc import Iterator

import torch
from torch import Tensor

from kg_dist.distributed.group import CPU, Group
from kg_dist.distributed.table import ShardedTable
from kg_dist.distributed.vectors import Vectors
from kg_dist.store.tensors import RowFiles


class StoredVectors(Vectors):
    def __init__(self, files: RowFiles, name: str, count: int, width: int, device: torch.device = CPU) -> None:
        super().__init__(Group(device=device), count, width)
        self._files, self._name = files, name

    def in_memory_if_small(self) -> Vectors:
        return ShardedTable.holding(self) if self.is_small else self

    def take(self, ids: Tensor) -> Tensor:
        rows = self._files.take(self._name, ids.cpu()) if len(ids) else torch.empty(0, self.width)
        return rows.to(self.group.device)

    def blocks(self) -> Iterator[tuple[int, Tensor]]:
        stored = self._files.blocks(0, self.count)
        return ((first, tensors[self._name].to(self.group.device)) for first, tensors in stored)

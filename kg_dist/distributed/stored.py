"""Vectors in files that every worker can read."""

from collections.abc import Iterator

import torch
from torch import Tensor

from kg_dist.distributed.group import Group
from kg_dist.distributed.table import ShardedTable
from kg_dist.distributed.vectors import Vectors
from kg_dist.store.tensors import RowFiles


class StoredVectors(Vectors):
    def __init__(self, files: RowFiles, name: str, count: int, width: int, group: Group | None = None) -> None:
        """group: those that divide them. By default this process has them all, on its CPU."""
        super().__init__(group or Group(), count, width)
        self._files, self._name = files, name

    def in_memory_if_small(self) -> Vectors:
        return ShardedTable.holding(self) if self.is_small else self

    def take(self, ids: Tensor) -> Tensor:
        rows = self._files.take(self._name, ids.cpu()) if len(ids) else torch.empty(0, self.width)
        return rows.to(self.group.device)

    def blocks(self) -> Iterator[tuple[int, Tensor]]:
        stored = self._files.blocks(self.start, self.stop)
        return ((first, tensors[self._name].to(self.group.device)) for first, tensors in stored)

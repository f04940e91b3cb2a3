"""Vectors in files that every worker can map."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from kg_dist.distributed.group import CPU, Group
from kg_dist.distributed.vectors import Vectors
from kg_dist.store.tensors import RowFiles


class StoredVectors(Vectors):
    def __init__(self, files: RowFiles, name: str, count: int, width: int, group: Group | None = None) -> None:
        """group: those that divide them. By default this process has them all, on its CPU."""
        super().__init__(group or Group(), count, width)
        self._firsts, self._blocks = zip(*files.mapped(name), strict=True)

    def take(self, ids: Tensor) -> Tensor:
        wanted, found = ids.cpu().numpy(), np.empty((len(ids), self.width), np.float32)
        bounds = wanted.searchsorted([*self._firsts, self.count]).tolist()
        for first, block, (start, stop) in zip(self._firsts, self._blocks, pairwise(bounds), strict=True):
            if start < stop:
                block.take(wanted[start:stop] - first, axis=0, out=found[start:stop], mode="clip")
        return torch.from_numpy(found).to(self.group.device)

    def lookup(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        is_at_hand = len(self._blocks) == 1 and self.group.device == CPU
        return (torch.from_numpy(self._blocks[0]), ids) if is_at_hand else super().lookup(ids)

    def blocks(self) -> Iterator[tuple[int, Tensor]]:
        for first, block in zip(self._firsts, self._blocks, strict=True):
            if len(own := block[max(0, self.start - first) : max(0, self.stop - first)]):
                yield max(first, self.start), torch.from_numpy(own).to(self.group.device)

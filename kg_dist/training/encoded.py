"""The encoder's vectors, made when they are asked for: a table of them would double a worker's memory."""

from collections.abc import Iterator

import torch
from torch import Tensor

from kg_dist.distributed.table import ShardedTable
from kg_dist.distributed.transfer import to_device
from kg_dist.distributed.vectors import Vectors
from kg_dist.graph.blocks import build_block
from kg_dist.models.link_model import LinkModel
from kg_dist.sampling.neighbours import NeighbourSampler

ENCODED_AT_ONCE = 2048


class EncodedVectors(Vectors):
    def __init__(self, table: ShardedTable, sampler: NeighbourSampler | None, model: LinkModel) -> None:
        super().__init__(table.group, table.count, table.width)
        self._table, self._sampler, self._model = table, sampler, model

    @torch.no_grad()
    def take(self, ids: Tensor) -> Tensor:
        vectors, ids = torch.empty(len(ids), self.width, device=self.group.device), ids.cpu()
        for offset in range(0, max(self.group.gather(len(ids))), ENCODED_AT_ONCE):
            entities = ids[offset : offset + ENCODED_AT_ONCE]
            sampled = self._sampler.sample(entities) if self._sampler else None
            block = to_device(build_block(entities, sampled), self.group.device)
            rows = self._table.take(block.ids)
            vectors[offset : offset + ENCODED_AT_ONCE] = self._model.encode(rows, block)
        return vectors

    def blocks(self) -> Iterator[tuple[int, Tensor]]:
        return ((first, self.take(torch.arange(first, stop))) for first, stop in self.block_ranges())

"""The router's vectors, made when they are asked for: a table of them would double a worker's memory."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from kg_dist.evaluation.vectors import Vectors
from kg_dist.sampling.neighbours import NeighbourSampler, build_block
from kg_dist.store.tensors import RowFiles
from kg_dist.training.table import ShardedTable

ENCODED_AT_ONCE = 2048


class RoutedVectors(Vectors):
    def __init__(self, table: ShardedTable, sampler: NeighbourSampler, encoder: nn.Module) -> None:
        super().__init__(table.group, table.count, table.width)
        self._table, self._sampler, self._encoder = table, sampler, encoder
        self._saved: tuple[RowFiles, str] | None = None

    @torch.no_grad()
    def take(self, ids: Tensor) -> Tensor:
        vectors, ids = self._table.rows.new_empty(len(ids), self.width), ids.cpu()
        for offset in range(0, max(self.group.gather(len(ids))), ENCODED_AT_ONCE):
            entities = ids[offset : offset + ENCODED_AT_ONCE]
            block = build_block(entities, self._sampler.sample(entities)).to(self.group.device)
            rows = self._table.take(block.ids)
            vectors[offset : offset + ENCODED_AT_ONCE] = self._encoder(rows, block.centres, block.neighbours)
        return vectors

    def read_blocks_from(self, files: RowFiles, name: str) -> None:
        """files: what `blocks` gave, under that name."""
        self._saved = files, name

    def blocks(self) -> Iterator[tuple[int, Tensor]]:
        if self._saved is None:
            return ((first, self.take(torch.arange(first, stop))) for first, stop in self.block_ranges())
        files, name = self._saved
        return ((first, block[name].to(self.group.device)) for first, block in files.blocks(self.start, self.stop))

"""A set of square matrices of which only the non-zeros are stored and trained."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn


class SparseMatrices(nn.Module):
    positions: Tensor
    """[non-zeros]: row * dim + column, matrix after matrix."""
    offsets: Tensor
    """[matrices + 1]: where each matrix starts in `positions` and `values`."""

    def __init__(self, patterns: Sequence[NDArray[np.int64]], dim: int) -> None:
        """Identity matrices with the given non-zero positions."""
        super().__init__()
        self._dim = dim
        self.register_buffer("positions", torch.from_numpy(np.concatenate(patterns)).int())
        self.register_buffer("offsets", torch.tensor([0, *map(len, patterns)]).cumsum(0))
        self.values = nn.Parameter((self.positions % (dim + 1) == 0).float())

    def dense(self, matrices: Tensor) -> Tensor:
        """matrices: [n], their numbers; returns [n, dim, dim]."""
        starts = self.offsets[matrices]
        owners, steps = _expand(self.offsets[matrices + 1] - starts)
        entries = starts[owners] + steps
        cells = owners * self._dim**2 + self.positions[entries]
        flat = self.values.new_zeros(len(matrices) * self._dim**2).scatter(0, cells, self.values.gather(0, entries))
        return flat.view(len(matrices), self._dim, self._dim)

    def project(self, vectors: Tensor, matrices: Tensor) -> Tensor:
        """vectors: [queries, n, dim]; matrices: [queries], the one for each query; returns [queries, n, dim].

        Queries that share a matrix are packed into equal tiles, so that one batched product serves them all with
        at most two dense copies per distinct matrix, on average.
        """
        queries, per_query, dim = vectors.shape
        distinct, sizes = matrices.unique(return_counts=True)
        tile_size = queries // max(1, len(distinct)) + 1
        tiles = (sizes + tile_size - 1) // tile_size
        groups, steps = _expand(sizes)
        seats = torch.empty_like(matrices)
        seats[matrices.argsort(stable=True)] = (tiles.cumsum(0) - tiles)[groups] * tile_size + steps

        tile_matrices = self.dense(distinct).index_select(0, torch.repeat_interleave(tiles))
        packed = vectors.new_zeros(len(tile_matrices) * tile_size, per_query, dim).index_copy(0, seats, vectors)
        projected = packed.view(len(tile_matrices), tile_size * per_query, dim) @ tile_matrices.mT
        return projected.view(packed.shape).index_select(0, seats)


def _expand(sizes: Tensor) -> tuple[Tensor, Tensor]:
    """For groups of these sizes laid end to end, each element's group and its place within it."""
    groups = torch.repeat_interleave(sizes)
    return groups, torch.arange(len(groups), device=sizes.device) - (sizes.cumsum(0) - sizes)[groups]

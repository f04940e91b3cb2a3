"""A set of square matrices of which only the non-zeros are stored and trained."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from kg_dist.models.projection import NonZeros, dense


class SparseMatrices(nn.Module):
    positions: Tensor
    offsets: Tensor

    def __init__(self, patterns: Sequence[NDArray[np.int64]], dim: int) -> None:
        """Identity matrices with the given non-zero positions."""
        super().__init__()
        self._dim = dim
        self.register_buffer("positions", torch.from_numpy(np.concatenate(patterns)).int())
        self.register_buffer("offsets", torch.tensor([0, *map(len, patterns)]).cumsum(0))
        self.values = nn.Parameter((self.positions % (dim + 1) == 0).float())

    @property
    def non_zeros(self) -> NonZeros:
        return NonZeros(self.values, self.positions, self.offsets)

    def dense(self, matrices: Tensor) -> Tensor:
        """matrices: [n], their numbers; returns [n, dim, dim]."""
        return dense(self.non_zeros, matrices, self._dim)

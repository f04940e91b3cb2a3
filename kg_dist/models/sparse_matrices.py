"""A set of square matrices of which only the non-zeros are stored and trained."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import pad

from kg_dist.ops.reference.projection import NonZeros, dense


class Part(NamedTuple):
    """Some entries of a parameter, and a copy of their values that takes the gradient."""

    parameter: nn.Parameter
    entries: Tensor
    values: Tensor


class SparseMatrices(nn.Module):
    positions: Tensor
    offsets: Tensor

    def __init__(self, patterns: Sequence[NDArray[np.integer]], dim: int) -> None:
        """Identity matrices with the given non-zero positions."""
        super().__init__()
        self._dim = dim
        self._narrowed: NonZeros | None = None
        self.register_buffer("positions", torch.from_numpy(np.concatenate(patterns, dtype=np.int32)))
        self._starts = [0, *accumulate(map(len, patterns))]
        self.register_buffer("offsets", torch.tensor(self._starts))
        self.values = nn.Parameter((self.positions % (dim + 1) == 0).float())

    @property
    def non_zeros(self) -> NonZeros:
        return self._narrowed or NonZeros(self.values, self.positions, self.offsets)

    @contextmanager
    def only(self, is_used: Tensor) -> Iterator[Part]:
        """is_used: [matrices]. Meanwhile the others are empty, so that a gradient is no larger than those."""
        sizes = self.offsets.diff() * is_used
        offsets = pad(sizes.cumsum(0), (1, 0))
        entries = (self.offsets - offsets)[:-1].repeat_interleave(sizes)
        entries += torch.arange(len(entries), device=entries.device)
        values = self.values.detach().index_select(0, entries).requires_grad_()
        self._narrowed = NonZeros(values, self.positions.index_select(0, entries), offsets)
        try:
            yield Part(self.values, entries, values)
        finally:
            self._narrowed = None

    def entries_of(self, is_used: Tensor) -> Tensor:
        """is_used: [matrices]; returns whether each non-zero belongs to one of those."""
        return is_used.repeat_interleave(self.offsets.diff(), output_size=len(self.values))

    def dense(self, matrices: Tensor) -> Tensor:
        """matrices: [n], their numbers; returns [n, dim, dim]."""
        return dense(self.non_zeros, matrices, self._dim)

    def one(self, matrix: int) -> Tensor:
        """[dim, dim], without waiting for the device."""
        entries = slice(*self._starts[matrix : matrix + 2])
        flat = self.values.new_zeros(self._dim**2).scatter(0, self.positions[entries].long(), self.values[entries])
        return flat.view(self._dim, self._dim)

    def set_one(self, matrix: int, values: Tensor, may_move: bool) -> None:
        """values: [dim, dim]. Those outside the pattern are lost. may_move: the pattern first goes to the largest."""
        entries = slice(*self._starts[matrix : matrix + 2])
        if may_move:
            claims = values.abs().fill_diagonal_(torch.inf).flatten()
            claims[self.positions[entries]] += torch.finfo(claims.dtype).tiny
            self.positions[entries] = claims.topk(entries.stop - entries.start).indices.sort().values
        self.values.data[entries] = values.flatten()[self.positions[entries]]

"""Products with matrices of which only the non-zeros are stored, as dense products in plain torch."""

from typing import NamedTuple

import torch
from torch import Tensor


class NonZeros(NamedTuple):
    """Of a set of square matrices, one after the other."""

    values: Tensor
    positions: Tensor
    """Like `values`: row * dim + column."""
    offsets: Tensor
    """[matrices + 1]: where each matrix starts."""


def dense(non_zeros: NonZeros, matrices: Tensor, dim: int) -> Tensor:
    """matrices: [n], their numbers; returns [n, dim, dim]."""
    values, positions, offsets = non_zeros
    starts = offsets[matrices]
    owners, steps = _expand(offsets[matrices + 1] - starts)
    entries = starts[owners] + steps
    cells = owners * dim**2 + positions[entries]
    flat = values.new_zeros(len(matrices) * dim**2).scatter(0, cells, values.gather(0, entries))
    return flat.view(len(matrices), dim, dim)


def project(vectors: Tensor, non_zeros: NonZeros, matrices: Tensor) -> Tensor:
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

    tile_matrices = dense(non_zeros, distinct, dim).index_select(0, torch.repeat_interleave(tiles))
    packed = vectors.new_zeros(len(tile_matrices) * tile_size, per_query, dim).index_copy(0, seats, vectors)
    projected = packed.view(len(tile_matrices), tile_size * per_query, dim) @ tile_matrices.mT
    return projected.view(packed.shape).index_select(0, seats)


def _expand(sizes: Tensor) -> tuple[Tensor, Tensor]:
    """For groups of these sizes laid end to end, each element's group and its place within it."""
    groups = torch.repeat_interleave(sizes)
    return groups, torch.arange(len(groups), device=sizes.device) - (sizes.cumsum(0) - sizes)[groups]

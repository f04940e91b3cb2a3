"""Products with matrices of which only the non-zeros are stored, as dense products in plain torch."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

_GAPS_AT_ONCE = 2**26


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


def projected_distances(
    queries: Tensor, candidates: Tensor, non_zeros: NonZeros, matrices: Tensor, norm: int
) -> Tensor:
    """Between queries [queries, dim] and candidates [n, dim] under each query's matrix: [queries, n], L1 or squared L2.

    Every query gets a dense matrix of its own, so that no shape depends on a value, and a GPU is never waited for.
    """
    dim, (values, positions, offsets) = queries.shape[1], non_zeros
    slots = torch.arange(dim * dim, device=queries.device)

    def distances(some: Tensor, numbers: Tensor, candidates: Tensor, values: Tensor) -> Tensor:
        entries = offsets[numbers, None] + slots
        is_own, entries = entries < offsets[numbers + 1, None], entries % len(values)
        cells = torch.where(is_own, positions[entries], slots)
        taken = values.index_select(0, entries.flatten()).view(entries.shape) * is_own
        gaps = some[:, None] - candidates @ torch.zeros_like(taken).scatter_add(1, cells, taken).view(-1, dim, dim).mT
        return (gaps.abs() if norm == 1 else gaps.square()).sum(dim=-1)

    # Autograd would keep every pair's gaps, so the backward pass works them out again.
    at_once = max(1, _GAPS_AT_ONCE // (dim * max(dim, len(candidates))))
    measure = partial(checkpoint, distances, use_reentrant=False, preserve_rng_state=False)
    pieces = zip(queries.split(at_once), matrices.split(at_once), strict=True)
    return torch.cat([measure(some, numbers, candidates, values) for some, numbers in pieces])


def _expand(sizes: Tensor) -> tuple[Tensor, Tensor]:
    """For groups of these sizes laid end to end, each element's group and its place within it."""
    groups = torch.repeat_interleave(sizes)
    return groups, torch.arange(len(groups), device=sizes.device) - (sizes.cumsum(0) - sizes)[groups]

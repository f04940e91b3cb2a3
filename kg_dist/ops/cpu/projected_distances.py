"""The distances between queries and shared candidates, each projected by the query's matrix, on CPUs.

The candidates lie side by side in tiles [dim, PANEL]. Each matrix projects one tile at a time, which its queries then
use while it is in the cache. The backward pass projects it again.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import prange
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from kg_dist.ops.cpu.blocks import PANEL, panel
from kg_dist.ops.cpu.compiling import (
    SHARDS,
    Floats,
    Ids,
    clear,
    floats,
    helper,
    kernel,
    match_torch_threads,
    new_floats,
    positions_within,
    scratch,
    shard_kernel,
)
from kg_dist.ops.cpu.lanes import absolute, fma, if_less, item, like, load_like, store, total
from kg_dist.ops.reference.projection import NonZeros


class _Inputs(NamedTuple):
    queries: Floats
    tiles: Floats
    """[tiles, dim, PANEL]"""
    values: Floats
    positions: NDArray[np.int32]
    offsets: Ids
    matrices: Ids
    """The distinct ones. Number m serves the queries `members[bounds[m] : bounds[m + 1]]`."""
    bounds: Ids
    members: Ids
    norm: int


def projected_distances(
    queries: Tensor, candidates: Tensor, non_zeros: NonZeros, matrices: Tensor, norm: int
) -> Tensor:
    values, positions, offsets = non_zeros
    chosen = positions_within(matrices, len(offsets) - 1)
    distinct, sizes = np.unique(chosen, return_counts=True)
    tiles = pad(candidates, (0, 0, 0, -len(candidates) % PANEL)).unflatten(0, (-1, PANEL)).mT.contiguous()
    inputs = _Inputs(
        floats(queries), floats(tiles), floats(values), positions.numpy(), offsets.numpy(), distinct,
        np.append(0, sizes.cumsum()), np.argsort(chosen, kind="stable"), norm,
    )  # fmt: skip
    return _Distances.apply(queries, tiles, values, inputs)[:, : len(candidates)]


class _Distances(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, tiles: Tensor, values: Tensor, inputs: _Inputs) -> Tensor:
        match_torch_threads()
        ctx.inputs, distances = inputs, new_floats(len(queries), len(tiles) * PANEL)
        _forward(distances, *inputs)
        return torch.from_numpy(distances)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        match_torch_threads()
        shapes = ctx.inputs.queries.shape, (SHARDS, *ctx.inputs.tiles.shape), ctx.inputs.values.shape
        on_queries, on_tiles, on_values = sums = [torch.zeros(shape, dtype=torch.float32) for shape in shapes]
        _backward(floats(gradient), *map(floats, sums), *ctx.inputs)
        return on_queries, on_tiles.sum(dim=0), on_values, None


@helper
def _cell(inputs: _Inputs, entry: int) -> tuple[Any, Any]:
    """Where a non-zero's row and its column start in a tile."""
    dim, position = inputs.queries.shape[1], item(inputs.positions, entry)
    row = np.int64((position + 0.5) * (1 / dim))  # An integer division takes much longer.
    return row * PANEL, (position - row * dim) * PANEL


@helper
def _project(inputs: _Inputs, matrix: int, tile: int, projected: Floats) -> None:
    lanes = panel()
    clear(projected, 0, len(projected))
    for entry in range(inputs.offsets[matrix], inputs.offsets[matrix + 1]):
        row, column = _cell(inputs, entry)
        given = load_like(lanes, inputs.tiles, tile * len(projected) + column)
        store(projected, row, fma(like(lanes, item(inputs.values, entry)), given, load_like(lanes, projected, row)))


@shard_kernel
def _forward_shard(inputs: _Inputs, shard: int, distances: Floats) -> None:
    dim, zero = inputs.queries.shape[1], panel()
    projected = scratch(dim * PANEL)
    for tile in range(len(inputs.tiles)):
        for group in range(shard, len(inputs.matrices), SHARDS):
            _project(inputs, inputs.matrices[group], tile, projected)
            for member in range(inputs.bounds[group], inputs.bounds[group + 1]):
                query, sums = inputs.members[member], zero
                for j in range(dim):
                    gaps = like(zero, item(inputs.queries, query * dim + j)) - load_like(zero, projected, j * PANEL)
                    sums = sums + (absolute(gaps) if inputs.norm == 1 else gaps * gaps)
                store(distances, query * distances.shape[1] + tile * PANEL, sums)


@kernel
def _forward(distances: Floats, *fields: Any) -> None:
    for shard in prange(SHARDS):
        _forward_shard(_Inputs(*fields), np.int64(shard), distances)


@helper
def _has_gradient(inputs: _Inputs, group: int, tile: int, upstream: Floats) -> bool:
    """Under a margin, most pairs have none."""
    sums = panel()
    for member in range(inputs.bounds[group], inputs.bounds[group + 1]):
        sums = sums + absolute(load_like(sums, upstream, inputs.members[member] * upstream.shape[1] + tile * PANEL))
    return bool(total(sums) != 0)


@shard_kernel
def _backward_shard(
    inputs: _Inputs, shard: int, upstream: Floats, on_queries: Floats, on_tiles: Floats, on_values: Floats
) -> None:
    dim, zero = inputs.queries.shape[1], panel()
    projected, on_projected = scratch(dim * PANEL), scratch(dim * PANEL)
    for tile in range(len(inputs.tiles)):
        for group in range(shard, len(inputs.matrices), SHARDS):
            if not _has_gradient(inputs, group, tile, upstream):
                continue
            matrix = inputs.matrices[group]
            _project(inputs, matrix, tile, projected)
            clear(on_projected, 0, dim * PANEL)
            for member in range(inputs.bounds[group], inputs.bounds[group + 1]):
                query = inputs.members[member]
                factors = load_like(zero, upstream, query * upstream.shape[1] + tile * PANEL)
                for j in range(dim):
                    gaps = like(zero, item(inputs.queries, query * dim + j)) - load_like(zero, projected, j * PANEL)
                    if inputs.norm == 1:
                        slopes = if_less(zero, gaps, factors, if_less(gaps, zero, zero - factors, zero))
                    else:
                        slopes = (gaps + gaps) * factors
                    on_queries[query, j] += total(slopes)
                    store(on_projected, j * PANEL, load_like(zero, on_projected, j * PANEL) - slopes)
            for entry in range(inputs.offsets[matrix], inputs.offsets[matrix + 1]):
                row, column = _cell(inputs, entry)
                slopes, at = load_like(zero, on_projected, row), tile * dim * PANEL + column
                on_values[entry] += total(slopes * load_like(zero, inputs.tiles, at))
                store(on_tiles, at, fma(like(zero, item(inputs.values, entry)), slopes, load_like(zero, on_tiles, at)))


@kernel
def _backward(upstream: Floats, on_queries: Floats, on_tiles: Floats, on_values: Floats, *fields: Any) -> None:
    for shard in prange(SHARDS):
        _backward_shard(_Inputs(*fields), np.int64(shard), upstream, on_queries, on_tiles[shard], on_values)

"""TranSparse's projections on CPUs, from the non-zeros alone.

The vectors that share a matrix are laid side by side in a tile, [dim, TILE], so that one instruction applies a non-zero
to eight of them. One thread does all the work of a matrix.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable

from kg_dist.ops.caching import compiled
from kg_dist.ops.cpu.compiling import (
    Floats,
    Ids,
    floats,
    helper,
    kernel,
    match_torch_threads,
    new_floats,
    positions_within,
)
from kg_dist.ops.cpu.lanes import LANES, fma, load, splat, store, total
from kg_dist.ops.reference.projection import NonZeros

TILE = 4 * LANES


def project(vectors: Tensor, non_zeros: NonZeros, matrices: Tensor) -> Tensor:
    return _Projection.apply(vectors, *non_zeros, matrices)


class _Projection(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, values: Tensor, positions: Tensor, offsets: Tensor, matrices: Tensor) -> Any:
        per_query, dim = vectors.shape[1:]
        chosen = positions_within(matrices, len(offsets) - 1)
        members = (np.argsort(chosen, kind="stable")[:, None] * per_query + np.arange(per_query)).ravel()
        bounds = np.append(0, np.bincount(chosen, minlength=len(offsets) - 1).cumsum()) * per_query
        ctx.matrices, ctx.groups = (floats(values), positions.numpy(), offsets.numpy()), (members, bounds)
        ctx.vectors, projected = floats(vectors).reshape(-1, dim), new_floats(len(members), dim)
        threads = match_torch_threads()
        _multiply(*ctx.matrices, members, bounds, threads, ctx.vectors, projected, False, ctx.vectors, new_floats(0))
        return torch.from_numpy(projected).view(vectors.shape)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        upstream, (members, bounds) = floats(gradient).reshape(ctx.vectors.shape), ctx.groups
        on_vectors, on_values = (torch.zeros(like.shape, dtype=torch.float32) for like in (upstream, ctx.matrices[0]))
        # Under a margin, most vectors have no gradient to pass on.
        has_upstream = _any_in_rows(upstream)[members]
        groups, threads = (members[has_upstream], np.append(0, has_upstream.cumsum())[bounds]), match_torch_threads()
        _multiply(*ctx.matrices, *groups, threads, upstream, on_vectors.numpy(), True, ctx.vectors, on_values.numpy())
        return on_vectors.view(gradient.shape), on_values, None, None, None


@compiled()
def _any_in_rows(rows: Floats) -> NDArray[np.bool_]:
    found = np.zeros(len(rows), dtype=np.bool_)
    for row in range(len(rows)):
        count = 0
        for j in range(rows.shape[1]):
            count += rows[row, j] != 0
        found[row] = count > 0
    return found


@helper
def _fill_tile(tile: Floats, vectors: Floats, members: Ids, first: int, count: int, lanes: int) -> None:
    for j in range(vectors.shape[1]):
        store(tile, j * TILE + lanes - LANES, splat(0.0))
    for lane in range(count):
        member = members[first + lane]
        for j in range(vectors.shape[1]):
            tile[j, np.uint64(lane)] = vectors[member, j]


@kernel
def _multiply(
    values: Floats, positions: NDArray[np.int32], offsets: Ids, members: Ids, bounds: Ids, threads: int,
    vectors: Floats, products: Floats, is_backward: bool, inputs: Floats, value_gradients: Floats,
) -> None:  # fmt: skip
    """products[v] = M vectors[v], for each v of members[bounds[m] : bounds[m + 1]] and M the matrix m.

    Backward, M is transposed, and the products of `vectors` and the forward `inputs` are added to `value_gradients`.
    """
    dim = vectors.shape[1]
    per_row = 1 / dim
    for thread in prange(threads):
        tiles = np.empty((3, dim, TILE), dtype=np.float32)
        given, made, earlier = tiles[0], tiles[1], tiles[2]
        for matrix in range(np.int64(thread), len(bounds) - 1, threads):
            for first in range(bounds[matrix], bounds[matrix + 1], TILE):
                count = min(TILE, bounds[matrix + 1] - first)
                lanes = (count + LANES - 1) // LANES * LANES
                _fill_tile(given, vectors, members, first, count, lanes)
                if is_backward:
                    _fill_tile(earlier, inputs, members, first, count, lanes)
                for at in range(0, dim * TILE, LANES):
                    store(made, at, splat(0.0))
                for entry in range(offsets[matrix], offsets[matrix + 1]):
                    row = np.int64((positions[entry] + 0.5) * per_row)  # An integer division takes much longer.
                    column, value = positions[entry] - row * dim, splat(values[entry])
                    source, target = (row * TILE, column * TILE) if is_backward else (column * TILE, row * TILE)
                    sums = splat(0.0)
                    for lane in range(0, lanes, LANES):
                        piece = load(given, source + lane)
                        store(made, target + lane, fma(value, piece, load(made, target + lane)))
                        if is_backward:
                            sums = fma(piece, load(earlier, target + lane), sums)
                    if is_backward:
                        value_gradients[entry] += total(sums)
                for lane in range(count):
                    member = members[first + lane]
                    for j in range(dim):
                        products[member, j] = made[j, np.uint64(lane)]

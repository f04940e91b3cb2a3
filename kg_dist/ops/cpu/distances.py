"""L1 distances between all queries and all candidates, on CPUs. Every pair's terms are added in the same order."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from kg_dist.ops.cpu.compiling import Floats, floats, helper, kernel, match_torch_threads, new_floats, rounded_up
from kg_dist.ops.cpu.lanes import LANES, absolute, load, splat, store

TILE = 4 * LANES


def l1_distances(queries: Tensor, candidates: Tensor) -> Tensor:
    return _Distances.apply(queries, candidates)


class _Distances(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, candidates: Tensor) -> Tensor:
        ctx.ends = floats(queries), floats(candidates)
        distances = new_floats(len(queries), rounded_up(len(candidates), TILE))
        _measure(*ctx.ends, match_torch_threads(), distances)
        return torch.from_numpy(distances[:, : len(candidates)])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        match_torch_threads()
        sums = tuple(torch.zeros(end.shape, dtype=torch.float32) for end in ctx.ends)
        _add_slopes(*ctx.ends, floats(gradient), sums[0].numpy())
        _add_slopes(*ctx.ends[::-1], floats(gradient.T), sums[1].numpy())
        return sums


@kernel
def _measure(queries: Floats, candidates: Floats, threads: int, distances: Floats) -> None:
    """distances: [queries, candidates in whole tiles]. A tile holds its candidates side by side, [width, TILE]."""
    width, padded = queries.shape[1], distances.shape[1]
    for thread in prange(threads):
        tile = np.zeros((width, TILE), dtype=np.float32)
        low, high = np.int64(thread) * (padded // TILE) // threads, (np.int64(thread) + 1) * (padded // TILE) // threads
        for first in range(low * TILE, high * TILE, TILE):
            for lane in range(min(TILE, len(candidates) - first)):
                for j in range(width):
                    tile[j, lane] = candidates[first + lane, j]
            for query in range(len(queries)):
                s0 = s1 = s2 = s3 = splat(0.0)
                for j in range(width):
                    value, at = splat(queries[query, j]), j * TILE
                    s0 = s0 + absolute(value - load(tile, at))
                    s1 = s1 + absolute(value - load(tile, at + LANES))
                    s2 = s2 + absolute(value - load(tile, at + 2 * LANES))
                    s3 = s3 + absolute(value - load(tile, at + 3 * LANES))
                at = query * padded + first
                store(distances, at, s0)
                store(distances, at + LANES, s1)
                store(distances, at + 2 * LANES, s2)
                store(distances, at + 3 * LANES, s3)


@helper
def _add_signs(sums: Floats, ends: Floats, end: int, others: Floats, other: int, upstream: np.float32) -> None:
    for j in range(ends.shape[1]):
        gap = ends[end, j] - others[other, j]
        sums[end, j] += upstream * (np.float32(gap > 0) - np.float32(gap < 0))


@kernel
def _add_slopes(ends: Floats, others: Floats, upstream: Floats, sums: Floats) -> None:
    """upstream: [ends, others], the gradients of their distances; sums: like `ends`."""
    for end in prange(len(ends)):
        for other in range(len(others)):
            if upstream[end, other] != 0:
                _add_signs(sums, ends, np.int64(end), others, other, upstream[end, other])

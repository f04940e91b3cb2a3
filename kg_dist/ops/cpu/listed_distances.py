"""Distances between each query and its own candidates, on CPUs, without a copy of those candidates."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from kg_dist.ops.cpu.compiling import (
    Floats,
    Ids,
    floats,
    helper,
    kernel,
    match_torch_threads,
    new_floats,
    positions_within,
    summing_helper,
)


def listed_distances(queries: Tensor, vectors: Tensor, listed: Tensor, norm: int) -> Tensor:
    return _ListedDistances.apply(queries, vectors, listed, norm)


class _ListedDistances(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, vectors: Tensor, listed: Tensor, norm: int) -> Tensor:
        match_torch_threads()
        ctx.given = floats(queries), floats(vectors), positions_within(listed, len(vectors)), norm == 1
        _measure(*ctx.given, distances := new_floats(*listed.shape))
        return torch.from_numpy(distances)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        on_queries, on_vectors = (torch.zeros(end.shape, dtype=torch.float32) for end in ctx.given[:2])
        _add_slopes(*ctx.given, floats(gradient), match_torch_threads(), on_queries.numpy(), on_vectors.numpy())
        return on_queries, on_vectors, None, None


@summing_helper
def _distance(queries: Floats, query: int, vectors: Floats, row: int, is_l1: bool) -> np.float32:
    total = np.float32(0.0)
    for j in range(queries.shape[1]):
        gap = queries[query, j] - vectors[row, j]
        total += abs(gap) if is_l1 else gap * gap
    return total


@kernel
def _measure(queries: Floats, vectors: Floats, listed: Ids, is_l1: bool, distances: Floats) -> None:
    for query in prange(len(queries)):
        for column in range(listed.shape[1]):
            distances[query, column] = _distance(queries, np.int64(query), vectors, listed[query, column], is_l1)


@helper
def _add_slope(
    sums: Floats, ends: Floats, end: int, others: Floats, other: int, upstream: np.float32, is_l1: bool
) -> None:
    for j in range(ends.shape[1]):
        gap = ends[end, j] - others[other, j]
        sums[end, j] += upstream * (np.float32(gap > 0) - np.float32(gap < 0) if is_l1 else gap + gap)


@kernel
def _add_slopes(
    queries: Floats, vectors: Floats, listed: Ids, is_l1: bool, upstream: Floats, threads: int, on_queries: Floats,
    on_vectors: Floats,
) -> None:  # fmt: skip
    """Each thread takes a range of the rows of both sums. Under a margin, most upstream gradients are zero."""
    for thread in prange(threads):
        for query in range(len(queries)):
            for column in range(listed.shape[1]):
                row, factor = listed[query, column], upstream[query, column]
                if factor != 0 and query * threads // len(queries) == thread:
                    _add_slope(on_queries, queries, query, vectors, row, factor, is_l1)
                if factor != 0 and row * threads // len(vectors) == thread:
                    _add_slope(on_vectors, vectors, row, queries, query, factor, is_l1)

"""Gathering, dropout and scaling in one pass, on CPUs. The backward pass works the mask out again."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from kg_dist.ops.cpu.compiling import (
    Floats,
    Ids,
    add_row,
    floats,
    helper,
    kernel,
    match_torch_threads,
    new_floats,
    positions_within,
)
from kg_dist.ops.reference.dropout import draw_mask


def gather_dropout(table: Tensor, positions: Tensor | None, rate: float, factor: float) -> Tensor:
    if positions is None and not rate and factor == 1:
        return table
    indices = np.arange(len(table)) if positions is None else positions_within(positions, len(table))
    return _GatherDropout.apply(table, (indices, *draw_mask(rate), np.float32(factor / (1 - rate))))


class _GatherDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, how: tuple[Any, ...]) -> Tensor:
        match_torch_threads()
        ctx.how, ctx.shape = how, table.shape
        gathered = new_floats(len(how[0]), table.shape[1])
        _gather(floats(table), gathered, *how)
        return torch.from_numpy(gathered)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        sums = new_floats(*ctx.shape)
        _scatter(sums, floats(gradient), match_torch_threads(), *ctx.how)
        return torch.from_numpy(sums), None


@helper
def _weight(index: int, key: np.uint32, threshold: np.uint32, factor: np.float32) -> np.float32:
    """The hash is `hashing.permute_ids`. Each cast stops Numba from widening to 64 bits."""
    mixed = np.uint32(np.uint32(index) ^ key)
    mixed = np.uint32(np.uint32(mixed ^ (mixed >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    mixed = np.uint32(np.uint32(mixed ^ (mixed >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return factor if np.uint32(mixed ^ (mixed >> np.uint32(16))) >= threshold else np.float32(0.0)


@kernel
def _gather(
    table: Floats, gathered: Floats, positions: Ids, key: np.uint32, threshold: np.uint32, factor: np.float32
) -> None:
    width = table.shape[1]
    for job in prange(len(positions)):
        index = np.int64(job)
        row = positions[index]
        if threshold:
            for j in range(width):
                gathered[index, j] = table[row, j] * _weight(index * width + j, key, threshold, factor)
        else:
            for j in range(width):
                gathered[index, j] = table[row, j] * factor


@kernel
def _scatter(
    sums: Floats,
    gradients: Floats,
    threads: int,
    positions: Ids,
    key: np.uint32,
    threshold: np.uint32,
    factor: np.float32,
) -> None:
    """Each thread takes a range of the rows of `sums`."""
    rows, width = sums.shape
    for thread in prange(threads):
        low, high = np.int64(thread) * rows // threads, (np.int64(thread) + 1) * rows // threads
        for row in range(np.uint64(low), np.uint64(high)):
            for j in range(width):
                sums[row, j] = 0
        for index in range(len(positions)):
            target = positions[index]
            if low <= target < high and not threshold:
                add_row(sums, target, factor, gradients, index)
            elif low <= target < high:
                for j in range(width):
                    sums[target, j] += gradients[index, j] * _weight(index * width + j, key, threshold, factor)

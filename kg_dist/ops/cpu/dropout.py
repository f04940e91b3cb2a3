"""Gathering, dropout and scaling in one pass, on CPUs. The backward pass works the mask out again."""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import prange, types
from numba.extending import intrinsic
from torch import Tensor
from torch.autograd.function import once_differentiable

from kg_dist.ops.cpu.compiling import (
    Floats,
    Ids,
    clear,
    floats,
    helper,
    kernel,
    load_up_to,
    match_torch_threads,
    new_floats,
    positions_within,
    shard_of,
    store_up_to,
)
from kg_dist.ops.cpu.lanes import WIDE_LANES, splat_wide, spread
from kg_dist.ops.reference.dropout import draw_mask

Mask = tuple[int, np.uint32, np.uint32, np.float32]
"""The index of the first float, the key and threshold of `draw_mask`, and the factor on what stays."""


def gather_dropout(table: Tensor, positions: Tensor | None, rate: float, factor: float) -> Tensor:
    if positions is None and not rate and factor == 1:
        return table
    indices = np.arange(len(table)) if positions is None else positions_within(positions, len(table))
    return _GatherDropout.apply(table, (indices, *draw_mask(rate), np.float32(factor / (1 - rate))), positions is None)


class _GatherDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, how: tuple[Any, ...], takes_all: bool) -> Tensor:
        match_torch_threads()
        ctx.how, ctx.shape, ctx.takes_all = how, table.shape, takes_all
        gathered = new_floats(len(how[0]), table.shape[1])
        _gather(floats(table), gathered, *how)
        return torch.from_numpy(gathered)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        sums, threads = new_floats(*ctx.shape), match_torch_threads()
        if ctx.takes_all:
            _gather(floats(gradient), sums, *ctx.how)
        else:
            _scatter(sums, floats(gradient), threads, *ctx.how)
        return torch.from_numpy(sums), None, None


@intrinsic
def _hashed_below(typing_context: Any, first: Any, key: Any, threshold: Any, factor: Any) -> Any:
    """For sixteen indices from `first` on: 0 where `hashing.permute_ids` is below the threshold, else the factor."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integers, weights = ir.VectorType(ir.IntType(32), WIDE_LANES), arguments[3]
        start, keys, thresholds = (spread(builder, value, integers) for value in arguments[:3])
        mixed = builder.xor(builder.add(start, integers(list(range(WIDE_LANES)))), keys)
        for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
            mixed = builder.xor(mixed, builder.lshr(mixed, integers([shift] * WIDE_LANES)))
            mixed = builder.mul(mixed, integers([multiplier] * WIDE_LANES))
        return builder.select(builder.icmp_unsigned("<", mixed, thresholds), weights.type(None), weights)

    return factor(types.uint32, types.uint32, types.uint32, factor), generate


@helper
def add_masked(target: Floats, to: int, source: Floats, at: int, count: int, mask: Mask, adds: bool) -> None:
    """Puts floats after dropout in the target, or adds them to it. `to` and `at` are flat offsets."""
    first, key, threshold, factor = mask
    for j in range(0, count, WIDE_LANES):
        weights = _hashed_below(first + j, key, threshold, splat_wide(factor)) if threshold else splat_wide(factor)
        masked = load_up_to(source, at + j, count - j) * weights
        store_up_to(target, to + j, count - j, masked + load_up_to(target, to + j, count - j) if adds else masked)


@kernel
def _gather(
    table: Floats, gathered: Floats, positions: Ids, key: np.uint32, threshold: np.uint32, factor: np.float32
) -> None:
    width = table.shape[1]
    for job in prange(len(positions)):
        to = np.int64(job) * width
        add_masked(gathered, to, table, positions[job] * width, width, (to, key, threshold, factor), False)


@kernel
def _scatter(
    sums: Floats, gradients: Floats, threads: int, positions: Ids, key: np.uint32, threshold: np.uint32,
    factor: np.float32,
) -> None:  # fmt: skip
    """Each thread takes a range of the rows of `sums`."""
    rows, width = sums.shape
    for thread in prange(threads):
        low, high = shard_of(rows, thread, threads)
        clear(sums, low * width, high * width)
        for index in range(len(positions)):
            if low <= positions[index] < high:
                at = index * width
                add_masked(sums, positions[index] * width, gradients, at, width, (at, key, threshold, factor), True)

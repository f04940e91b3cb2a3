"""Products of numbers with several parts, on CPUs. The gradients are such products too, under other rules."""

import functools
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from kg_dist.ops.cpu.compiling import Floats, Ids, floats, helper, kernel, load_up_to, match_torch_threads, store_up_to
from kg_dist.ops.cpu.lanes import WIDE_LANES, fma, splat_wide
from kg_dist.ops.reference.multiplication import Rule

Roles = tuple[int, int, int]
"""The places in a rule's term that name the part of the result, of the left factor and of the right one."""


def multiply(left: Tensor, right: Tensor, rule: Rule) -> Tensor:
    return _Multiplication.apply(left, right, rule)


class _Multiplication(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, rule: Rule) -> Tensor:
        ctx.given = given = floats(left), floats(right), rule
        return _product(*given, roles=(0, 1, 2))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        (left, right, rule), upstream = ctx.given, floats(gradient)
        return _product(upstream, right, rule, roles=(1, 0, 2)), _product(left, upstream, rule, roles=(2, 1, 0)), None


@functools.cache
def as_arrays(rule: Rule) -> tuple[Ids, Floats]:
    """The terms' parts [terms, 3], and their factors. The last term belongs to the result's last part."""
    return np.array([term[:3] for term in sorted(rule)]), np.array([term[3] for term in sorted(rule)], np.float32)


def _product(left: Floats, right: Floats, rule: Rule, roles: Roles) -> Tensor:
    match_torch_threads()
    result = torch.zeros(left.shape, dtype=torch.float32)
    _add_products(result.numpy(), left, right, *as_arrays(rule), *roles)
    return result


@helper
def add_product(
    sums: Floats, to: int, left: Floats, left_at: int, right: Floats, right_at: int, width: int, parts: Ids,
    factors: Floats, roles: Roles,
) -> None:  # fmt: skip
    """For one row of each, at those flat offsets."""
    dim = width // (1 + parts[len(parts) - 1, 0])
    for term in range(len(parts)):
        target, first, second = (
            to + parts[term, roles[0]] * dim,
            left_at + parts[term, roles[1]] * dim,
            right_at + parts[term, roles[2]] * dim,
        )
        for j in range(0, dim, WIDE_LANES):
            scaled = splat_wide(factors[term]) * load_up_to(left, first + j, dim - j)
            total = fma(scaled, load_up_to(right, second + j, dim - j), load_up_to(sums, target + j, dim - j))
            store_up_to(sums, target + j, dim - j, total)


@kernel
def _add_products(
    sums: Floats, left: Floats, right: Floats, parts: Ids, factors: Floats, target: int, first: int, second: int
) -> None:
    width = left.shape[1]
    for row in prange(len(left)):
        at = np.int64(row) * width
        add_product(sums, at, left, at, right, at, width, parts, factors, (target, first, second))

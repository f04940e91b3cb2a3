"""Products of numbers with several parts, on CPUs. The gradients are such products too, under other rules."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from kg_dist.ops.cpu.compiling import Floats, Ids, floats, helper, kernel, match_torch_threads, new_floats
from kg_dist.ops.reference.multiplication import Rule, part_count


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


def _product(left: Floats, right: Floats, rule: Rule, roles: tuple[int, int, int]) -> Tensor:
    """roles: the places in a term that name the part of the result, of `left` and of `right`."""
    match_torch_threads()
    parts, factors = np.array([[term[role] for role in roles] for term in rule]), [term[3] for term in rule]
    result = new_floats(*left.shape)
    shape = (len(left), part_count(rule), left.shape[1] // part_count(rule))
    _add_terms(left.reshape(shape), right.reshape(shape), parts, np.array(factors, np.float32), result.reshape(shape))
    return torch.from_numpy(result)


@helper
def _add_term(left: Floats, right: Floats, row: int, parts: Ids, term: int, factor: np.float32, sums: Floats) -> None:
    target, first, second = parts[term, 0], parts[term, 1], parts[term, 2]
    for j in range(left.shape[2]):
        sums[row, target, j] += factor * left[row, first, j] * right[row, second, j]


@kernel
def _add_terms(left: Floats, right: Floats, parts: Ids, factors: Floats, sums: Floats) -> None:
    for job in prange(len(left)):
        row = np.int64(job)
        for part in range(left.shape[1]):
            for j in range(left.shape[2]):
                sums[row, part, j] = 0
        for term in range(len(parts)):
            _add_term(left, right, row, parts, term, factors[term], sums)

"""Products of numbers with several parts, such as quaternions, in plain torch."""

import torch
from torch import Tensor

Rule = tuple[tuple[int, int, int, float], ...]
"""Each term is (result's part, left part, right part, factor)."""

REAL: Rule = ((0, 0, 0, 1),)
COMPLEX: Rule = ((0, 0, 0, 1), (0, 1, 1, -1), (1, 0, 1, 1), (1, 1, 0, 1))
HAMILTON: Rule = (
    (0, 0, 0, 1), (0, 1, 1, -1), (0, 2, 2, -1), (0, 3, 3, -1),
    (1, 0, 1, 1), (1, 1, 0, 1), (1, 2, 3, 1), (1, 3, 2, -1),
    (2, 0, 2, 1), (2, 1, 3, -1), (2, 2, 0, 1), (2, 3, 1, 1),
    (3, 0, 3, 1), (3, 1, 2, 1), (3, 2, 1, -1), (3, 3, 0, 1),
)  # fmt: skip
CROSSED_HALVES: Rule = ((0, 1, 1, 0.5), (1, 0, 0, 0.5))


def part_count(rule: Rule) -> int:
    return 1 + max(term[0] for term in rule)


def multiply(left: Tensor, right: Tensor, rule: Rule) -> Tensor:
    """All three are [n, parts * dim], with the parts side by side."""
    if rule == REAL:
        return left * right
    lefts, rights = left.chunk(part_count(rule), dim=1), right.chunk(part_count(rule), dim=1)
    sums = [torch.zeros_like(part) for part in lefts]
    for target, first, second, factor in rule:
        sums[target] = sums[target].addcmul(lefts[first], rights[second], value=factor)
    return torch.cat(sums, dim=1)

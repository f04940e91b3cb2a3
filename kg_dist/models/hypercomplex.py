"""Vectors of `dim` complex numbers or quaternions, [n, parts * dim]: the real parts first, then the imaginary ones."""

import torch
from torch import Tensor

from kg_dist.ops.reference.routing import SHORTEST


def conjugate(vectors: Tensor, dim: int) -> Tensor:
    return torch.cat([vectors[:, :dim], -vectors[:, dim:]], dim=1)


def with_unit_modulus(vectors: Tensor, dim: int) -> Tensor:
    numbers = vectors.unflatten(1, (-1, dim))
    # On this axis, torch's own norm takes fifty times as long.
    return (numbers * numbers.square().sum(dim=1, keepdim=True).clamp(min=SHORTEST**2).rsqrt()).flatten(1)

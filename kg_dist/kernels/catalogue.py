"""Which implementation of each costly operation a device gets."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from kg_dist.models import comparisons, dropout, multiplication, projection, routing, row_update
from kg_dist.models.shared_softmax import Contest, shared_softmax


class Kernels(NamedTuple):
    """By default the eager twins, whose docstrings hold for every implementation."""

    route: Callable[[Tensor, Tensor, Tensor, int, float, float], Tensor] = routing.route
    shared_softmax: Callable[[Tensor, Tensor, Contest], Tensor] = shared_softmax
    update_rows: Callable[[row_update.RowOptimiser, Tensor, Tensor, float], None] = row_update.update_rows
    project: Callable[[Tensor, projection.NonZeros, Tensor], Tensor] = projection.project
    l1_distances: Callable[[Tensor, Tensor], Tensor] = comparisons.l1_distances
    net_rivals: Callable[[Tensor, int, Tensor], Tensor] = comparisons.net_rivals
    pick: Callable[[Tensor, Tensor | None, float, float], Tensor] = dropout.pick
    multiply: Callable[[Tensor, Tensor, multiplication.Rule], Tensor] = multiplication.multiply
    listed_distances: Callable[[Tensor, Tensor, Tensor, int], Tensor] = comparisons.listed_distances


EAGER = Kernels()


def cpu_kernels() -> Kernels:
    # Numba is slow to import, and neither a GPU nor a prediction has any use for it.
    from kg_dist.kernels.cpu import (
        distances,
        dropout,
        listed_distances,
        multiplication,
        projection,
        rivals,
        routing,
        row_update,
        softmax,
    )

    return Kernels(
        routing.route,
        softmax.shared_softmax,
        row_update.update_rows,
        projection.project,
        distances.l1_distances,
        rivals.net_rivals,
        dropout.pick,
        multiplication.multiply,
        listed_distances.listed_distances,
    )


def gpu_kernels() -> Kernels:
    """Raises ImportError without Triton."""
    from kg_dist.kernels.gpu import distances, projection, routing, row_update, softmax

    return Kernels(
        routing.route, softmax.shared_softmax, row_update.update_rows, projection.project, distances.l1_distances
    )


def fused_kernels(device: torch.device) -> Kernels:
    return cpu_kernels() if device.type == "cpu" else gpu_kernels()

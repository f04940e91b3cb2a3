"""Which implementation of each costly operation a device gets."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from kg_dist.ops.reference import comparisons, dropout, multiplication, projection, queries, routing, row_update
from kg_dist.ops.reference.sampled_softmax import SoftmaxCandidates, sampled_softmax


class Kernels(NamedTuple):
    """By default the reference forms, whose docstrings hold for every implementation."""

    route: Callable[[Tensor, Tensor, Tensor, int, float, float], Tensor] = routing.route
    sampled_softmax: Callable[[Tensor, Tensor, SoftmaxCandidates], Tensor] = sampled_softmax
    update_rows: Callable[[row_update.RowOptimiser, Tensor, Tensor, float | Tensor], None] = row_update.update_rows
    project: Callable[[Tensor, projection.NonZeros, Tensor], Tensor] = projection.project
    l1_distances: Callable[[Tensor, Tensor], Tensor] = comparisons.l1_distances
    higher_minus_lower: Callable[[Tensor, int, Tensor], Tensor] = comparisons.higher_minus_lower
    gather_dropout: Callable[[Tensor, Tensor | None, float, float], Tensor] = dropout.gather_dropout
    multiply: Callable[[Tensor, Tensor, multiplication.Rule], Tensor] = multiplication.multiply
    listed_distances: Callable[[Tensor, Tensor, Tensor, int], Tensor] = comparisons.listed_distances
    bilinear_queries: Callable[[Tensor, Tensor, Tensor | None, queries.QueryRecipe], Tensor] = queries.bilinear_queries
    projected_distances: Callable[[Tensor, Tensor, projection.NonZeros, Tensor, int], Tensor] = (
        projection.projected_distances
    )


EAGER = Kernels()


def cpu_kernels() -> Kernels:
    # Numba is slow to import, and neither a GPU nor a prediction has any use for it.
    from kg_dist.ops.cpu import (
        distances,
        dropout,
        listed_distances,
        multiplication,
        projected_distances,
        projection,
        queries,
        rank_counts,
        routing,
        row_update,
        softmax,
    )

    return Kernels(
        routing.route,
        softmax.sampled_softmax,
        row_update.update_rows,
        projection.project,
        distances.l1_distances,
        rank_counts.higher_minus_lower,
        dropout.gather_dropout,
        multiplication.multiply,
        listed_distances.listed_distances,
        queries.bilinear_queries,
        projected_distances.projected_distances,
    )


def gpu_kernels() -> Kernels:
    """Raises ImportError without Triton."""
    from kg_dist.ops.gpu import distances, projection, routing, row_update, softmax

    return Kernels(
        routing.route, softmax.sampled_softmax, row_update.update_rows, projection.project, distances.l1_distances
    )


def fused_kernels(device: torch.device) -> Kernels:
    return cpu_kernels() if device.type == "cpu" else gpu_kernels()

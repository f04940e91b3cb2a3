"""The sampled softmax and its gradient together, as one differentiable function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from kg_dist.ops.reference.sampled_softmax import SoftmaxCandidates

# Matrix units take their fast paths only for sizes that are multiples of this.
_MULTIPLE = 16


class Sums(NamedTuple):
    losses: Tensor
    query_gradients: Tensor
    vector_gradients: Tensor


FindSums = Callable[[Tensor, Tensor, SoftmaxCandidates], Sums]
"""Takes the queries and the vectors."""
Weigh = Callable[[Tensor, Tensor, Tensor, SoftmaxCandidates, Sums], Tensor]
"""Takes scores [queries, negatives and padding], the queries and the vectors, and returns each score's gradient.

Both are in the candidates' precision, and may share their memory. It fills in the losses, and adds to the zeroed
sums the gradients that come through each query's answer and anchor.
"""


def fused_softmax(find_sums: FindSums, queries: Tensor, vectors: Tensor, candidates: SoftmaxCandidates) -> Tensor:
    return _FusedSoftmax.apply(queries.contiguous(), vectors.contiguous(), candidates, find_sums)


def sums_by_products(weigh: Weigh, queries: Tensor, vectors: Tensor, candidates: SoftmaxCandidates) -> Sums:
    """torch's three matrix products, and one kernel between them."""
    sums = Sums(queries.new_zeros(len(queries)), torch.zeros_like(queries), torch.zeros_like(vectors))
    count, width, precision = len(candidates.negatives), queries.shape[1], candidates.precision
    negatives = vectors.index_select(0, candidates.negatives).to(precision)
    negatives = pad(negatives, (0, -width % _MULTIPLE, 0, -count % _MULTIPLE))
    rounded_queries = pad(queries.to(precision), (0, -width % _MULTIPLE))
    probabilities = weigh(rounded_queries @ negatives.T, queries, vectors, candidates, sums)
    sums.query_gradients.add_((probabilities @ negatives)[:, :width])
    on_negatives = (rounded_queries.T @ probabilities).T[:count, :width]  # BLAS is faster this way round.
    sums.vector_gradients.index_add_(0, candidates.negatives, on_negatives.float().contiguous())
    return sums


class _FusedSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, vectors: Tensor, candidates: SoftmaxCandidates, find_sums: FindSums
    ) -> Tensor:
        ctx.sums = find_sums(queries, vectors, candidates)
        return ctx.sums.losses.sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        if gradient.is_cpu and gradient.item() == 1:  # As in training. A GPU would have to be waited for.
            return ctx.sums.query_gradients, ctx.sums.vector_gradients, None, None
        return ctx.sums.query_gradients * gradient, ctx.sums.vector_gradients * gradient, None, None

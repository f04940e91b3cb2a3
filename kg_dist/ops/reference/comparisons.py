"""What is done to every pair of a query and a candidate, in plain torch."""

import torch
from torch import Tensor


def l1_distances(queries: Tensor, candidates: Tensor) -> Tensor:
    """queries: [queries, width]; candidates: [n, width]; returns [queries, n]."""
    return torch.cdist(queries, candidates, p=1)


def squared_distances(queries: Tensor, candidates: Tensor) -> Tensor:
    """As `l1_distances`, in squared L2, which takes one matrix product."""
    if len(queries) == 1:  # BLAS rounds the last rows of a matrix-vector product differently, which breaks ties.
        return (queries[:, None] - candidates[None]).square().sum(dim=-1)
    return queries.square().sum(dim=1, keepdim=True) + candidates.square().sum(dim=1) - 2 * (queries @ candidates.T)


def listed_distances(queries: Tensor, vectors: Tensor, listed: Tensor, norm: int) -> Tensor:
    """queries: [queries, width]; listed: [queries, n], rows of `vectors`; returns [queries, n], L1 or squared L2."""
    gaps = queries[:, None] - torch.embedding(vectors, listed)
    return (gaps.abs() if norm == 1 else gaps.square()).sum(dim=-1)


def higher_minus_lower(scores: Tensor, first: int, target_scores: Tensor) -> Tensor:
    """Of each query's scores [queries, n] from column `first` on, how many more lie above its target's than below.

    target_scores: [queries]; returns [queries], NaN where any score is not finite.
    """
    others = scores[:, first:]
    return (others - target_scores[:, None]).sign_().sum(dim=1) + (others * 0).sum(dim=1) + target_scores * 0

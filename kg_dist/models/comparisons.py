"""What is done to every pair of a query and a candidate, in plain torch."""

import torch
from torch import Tensor


def l1_distances(queries: Tensor, candidates: Tensor) -> Tensor:
    """queries: [queries, width]; candidates: [n, width]; returns [queries, n]."""
    return torch.cdist(queries, candidates, p=1)


def listed_distances(queries: Tensor, vectors: Tensor, listed: Tensor, norm: int) -> Tensor:
    """queries: [queries, width]; listed: [queries, n], rows of `vectors`; returns [queries, n], L1 or squared L2."""
    gaps = queries[:, None] - torch.embedding(vectors, listed)
    return (gaps.abs() if norm == 1 else gaps.square()).sum(dim=-1)


def net_rivals(scores: Tensor, first: int, bars: Tensor) -> Tensor:
    """Of each query's scores [queries, n] from column `first` on, how many more lie above its bar than below.

    bars: [queries]; returns [queries], NaN where a score or the bar is not finite.
    """
    rivals = scores[:, first:]
    return (rivals - bars[:, None]).sign_().sum(dim=1) + (rivals * 0).sum(dim=1) + bars * 0

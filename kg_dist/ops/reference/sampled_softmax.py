"""The sampled softmax of a product scorer, over negatives that the whole batch shares, as its formula."""

from typing import NamedTuple

import torch
from torch import Tensor


class SoftmaxCandidates(NamedTuple):
    """The candidates of each query's softmax. Entities are positions in a tensor of vectors."""

    anchors: Tensor
    answers: Tensor
    negatives: Tensor
    """[n], distinct."""
    logq_corrections: Tensor
    """[n]: the logQ correction, which is added to the negatives' scores."""
    own_negative: bool
    precision: torch.dtype = torch.float32
    """Of the products with the negatives."""
    weights: Tensor | None = None
    """[queries]: the factor on each one's loss."""
    left_out: Tensor | None = None
    """[queries, 1 + n]: whether the anchor, and then each negative, does not count."""


def sampled_softmax(queries: Tensor, vectors: Tensor, candidates: SoftmaxCandidates) -> Tensor:
    """queries: [queries, width]; vectors: [entities, width]; returns the loss summed over the queries."""
    certain = torch.stack(
        [candidates.answers, candidates.anchors] if candidates.own_negative else [candidates.answers], dim=1
    )
    listed = (queries[:, None] * torch.embedding(vectors, certain)).sum(dim=-1)
    drawn = queries.to(candidates.precision) @ vectors.index_select(0, candidates.negatives).to(candidates.precision).T
    # No candidate counts twice.
    own = listed[:, 1:].masked_fill(certain[:, 1:] == certain[:, :1], -torch.inf)
    void = (certain[:, :, None] == candidates.negatives).any(dim=1)
    drawn = drawn.to(queries.dtype) + torch.where(void, -torch.inf, candidates.logq_corrections)
    wrong = torch.cat([own, drawn], dim=1)
    if candidates.left_out is not None:
        wrong = wrong.masked_fill(candidates.left_out[:, -wrong.shape[1] :], -torch.inf)
    losses = -torch.cat([listed[:, :1], wrong], dim=1).log_softmax(dim=1)[:, 0]
    return (losses if candidates.weights is None else losses * candidates.weights).sum()

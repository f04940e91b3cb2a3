"""The softmax loss of a product scorer against negatives that the whole batch shares, as its formula."""

from typing import NamedTuple

import torch
from torch import Tensor


class Contest(NamedTuple):
    """Who competes for each query's softmax. Entities are positions in a tensor of vectors."""

    anchors: Tensor
    answers: Tensor
    negatives: Tensor
    """[n], distinct."""
    log_corrections: Tensor
    """[n], added to the negatives' scores."""
    own_negative: bool
    precision: torch.dtype = torch.float32
    """Of the products with the negatives."""


def shared_softmax(queries: Tensor, vectors: Tensor, contest: Contest) -> Tensor:
    """queries: [queries, width]; vectors: [entities, width]; returns the loss summed over the queries."""
    certain = torch.stack([contest.answers, contest.anchors] if contest.own_negative else [contest.answers], dim=1)
    listed = (queries[:, None] * torch.embedding(vectors, certain)).sum(dim=-1)
    drawn = queries.to(contest.precision) @ vectors.index_select(0, contest.negatives).to(contest.precision).T
    # Nobody competes twice.
    own = listed[:, 1:].masked_fill(certain[:, 1:] == certain[:, :1], -torch.inf)
    void = (certain[:, :, None] == contest.negatives).any(dim=1)
    drawn = drawn.to(queries.dtype) + torch.where(void, -torch.inf, contest.log_corrections)
    return -torch.cat([listed[:, :1], own, drawn], dim=1).log_softmax(dim=1)[:, 0].sum()

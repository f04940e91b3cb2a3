"""Losses. Each takes the answers' scores [queries] and the negatives' [queries, n], and returns [queries].

A negative that does not count, because it is an answer, has a score of minus infinity.
`in_use` is the share of the negatives that have the type which a query wants.
"""

import torch
from torch import Tensor
from torch.nn.functional import softplus


def softmax_loss(answers: Tensor, negatives: Tensor) -> Tensor:
    return -torch.cat([answers[:, None], negatives], dim=1).log_softmax(dim=1)[:, 0]


def bce_loss(answers: Tensor, negatives: Tensor, in_use: Tensor | float) -> Tensor:
    """The negatives together weigh as much as the answer."""
    return softplus(-answers) + softplus(negatives).mean(dim=1) / in_use


def margin_loss(answers: Tensor, negatives: Tensor, margin: float, in_use: Tensor | float) -> Tensor:
    return (margin - answers[:, None] + negatives).relu().mean(dim=1) / in_use

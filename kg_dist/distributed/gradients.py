"""The gradients of the parameters that every worker holds whole."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import nn

from kg_dist.distributed.group import Group


@contextmanager
def summed_gradients(parameters: Iterable[nn.Parameter], group: Group) -> Iterator[None]:
    """Collective. By the end of the block, each trained parameter has the sum of all workers' gradients.

    This is data parallelism without torch's DDP, whose all-reduce would be one more wait in every step. Here the
    gradients travel while the block sends those of the entity rows.
    """
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    if group.size == 1 or not trained:
        yield
        return
    flat = torch.cat([(torch.zeros_like(each) if each.grad is None else each.grad).flatten() for each in trained])
    with group.summing(flat):
        yield
    for parameter, gradient in zip(trained, flat.split([each.numel() for each in trained]), strict=True):
        parameter.grad = gradient.view_as(parameter).to(parameter.dtype)

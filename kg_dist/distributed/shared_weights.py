"""The weights that every worker holds whole, under DDP: relations, matrices and an encoder's own.

As in post-local SGD, each worker steps alone during a round. DDP holds the weights that they last agreed on, and at the
round's end reduces each worker's change as their gradient. No step passes through it, so a step may leave weights
unused or frozen, and a GPU may capture it.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from kg_dist.distributed.group import Group
from kg_dist.distributed.merging import merge_factors

DataParallel = Callable[[nn.Module], nn.Module]
"""Wraps a module in DDP, as Ray Train's `prepare_model` does."""


class _Agreed(nn.Module):
    def __init__(self, weights: Sequence[Tensor], buffers: Sequence[Tensor]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(nn.Parameter(each.detach().clone()) for each in weights)
        for number, buffer in enumerate(buffers):
            self.register_buffer(f"buffer_{number}", buffer.clone())

    def forward(self, changes: Sequence[Tensor]) -> Tensor:
        """A number whose gradient is those changes."""
        products = [
            (each.conj() * change).real.sum().float() for each, change in zip(self.weights, changes, strict=True)
        ]
        return torch.stack(products).sum()


class SharedWeights:
    """Collective. Buffers such as running means become rank zero's, as always under DDP."""

    def __init__(self, model: nn.Module, group: Group, data_parallel: DataParallel) -> None:
        self._model, self._group = model, group
        self._agreed = _Agreed(list(model.parameters()), self._buffers())
        self._reducer = data_parallel(self._agreed)
        # DDP arranges its buckets anew after its first pass, which would make a resumed run round its sums otherwise.
        self._mean_of([torch.zeros_like(each) for each in self._agreed.weights])

    @torch.no_grad()
    def begin_round(self) -> None:
        for agreed, own in zip(self._agreed.weights, self._model.parameters(), strict=True):
            agreed.copy_(own)

    @torch.no_grad()
    def merge(self) -> None:
        """Each row of a matrix is merged as an entity's is, and any other tensor as a whole."""
        pairs = list(zip(self._agreed.weights, self._model.parameters(), strict=True))
        changes = [own - agreed for agreed, own in pairs]
        for agreed, own in zip(self._agreed.buffers(), self._buffers(), strict=True):
            agreed.copy_(own)
        totals = [mean.mul_(self._group.size) for mean in self._mean_of(changes)]
        squares = [_squared_lengths(change) for change in changes]
        summed = self._group.sum(torch.cat([each.flatten() for each in squares]))
        by_weight = summed.split([each.numel() for each in squares])
        for (agreed, own), total, of_each in zip(pairs, totals, by_weight, strict=True):
            of_sum = _squared_lengths(total)
            own.copy_(agreed + total.mul_(merge_factors(of_each.view_as(of_sum), of_sum)))
        for agreed, own in zip(self._agreed.buffers(), self._buffers(), strict=True):
            own.copy_(agreed)

    def _mean_of(self, changes: list[Tensor]) -> list[Tensor]:
        self._agreed.zero_grad()
        with torch.enable_grad():
            self._reducer(changes).backward()
        return [each.grad for each in self._agreed.weights]

    def _buffers(self) -> list[Tensor]:
        """Not the integers, such as TranSparse's patterns, which are large and do not change."""
        return [buffer for buffer in self._model.buffers() if buffer.is_floating_point()]


def _squared_lengths(values: Tensor) -> Tensor:
    """It broadcasts against `values`."""
    within = tuple(range(1, values.dim())) or None
    return torch.linalg.vector_norm(values, dim=within, keepdim=True).square().float()

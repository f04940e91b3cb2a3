"""Adam or SGD for the model's parameters, which every worker holds whole.

The classes of torch.optim import torch's compiler, which adds seconds to the start of every run, worker and trial.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from kg_dist.models.sparse_matrices import Part

_MOMENTS = ("exp_avg", "exp_avg_sq")


class DenseOptimiser:
    def __init__(self, parameters: Iterable[nn.Parameter], is_adaptive: bool) -> None:
        self._parameters, self._is_adaptive = list(parameters), is_adaptive
        self.moments: dict[int, dict[str, Tensor]] = {}
        """Adam's state, by the index of each parameter that has had a gradient."""

    def restore(self, moments: dict[int, dict[str, Tensor]]) -> None:
        self.moments = {
            index: {name: tensor.to(self._parameters[index].device, copy=True) for name, tensor in tensors.items()}
            for index, tensors in moments.items()
        }

    def moments_in_use(self) -> list[Tensor]:
        """Of the parameters that are being trained. Those that have had no step yet are made now."""
        trained = (at for at, each in enumerate(self._parameters) if each.requires_grad and self._is_adaptive)
        return [tensor for index in trained for tensor in self._moments_of(index).values()]

    @torch.no_grad()
    def step(self, rate: float | Tensor) -> None:
        """Uses up the gradients."""
        for index, parameter in enumerate(self._parameters):
            if (gradient := parameter.grad) is None:
                continue
            parameter.grad = None
            if self._is_adaptive:
                _adam(parameter, gradient, self._moments_of(index), rate)
            elif isinstance(rate, Tensor):
                parameter.sub_(gradient * rate)
            else:
                parameter.sub_(gradient, alpha=rate)

    @contextmanager
    def moving_only(self, parameter: nn.Parameter, is_moved: Tensor) -> Iterator[None]:
        """Around `step`, this equals `step_on_part` with fixed shapes. is_moved: like the parameter."""
        moments = [self._moments_of(self._index_of(parameter))[name] for name in _MOMENTS if self._is_adaptive]
        before = [(tensor, tensor.clone()) for tensor in (parameter.detach(), *moments)]
        yield
        for tensor, earlier in before:
            tensor.copy_(tensor.where(is_moved, earlier))

    @torch.no_grad()
    def step_on_part(self, part: Part, rate: float | Tensor) -> None:
        """As torch's SparseAdam: the other entries and their moments stand still."""
        parameter, entries, values = part
        assert values.grad is not None
        if self._is_adaptive:
            whole = self._moments_of(self._index_of(parameter))
            own = {name: whole[name].index_select(0, entries) for name in _MOMENTS}
            _adam(values, values.grad, whole | own, rate)
            for name, moment in own.items():
                whole[name].index_copy_(0, entries, moment)
        else:
            values.sub_(values.grad * rate)
        parameter.index_copy_(0, entries, values)

    def _index_of(self, parameter: nn.Parameter) -> int:
        return next(at for at, each in enumerate(self._parameters) if each is parameter)

    def _moments_of(self, index: int) -> dict[str, Tensor]:
        if index not in self.moments:
            parameter = self._parameters[index]
            self.moments[index] = {"step": parameter.new_zeros(())} | {
                name: torch.zeros_like(parameter) for name in _MOMENTS
            }
        return self.moments[index]


def _adam(parameter: Tensor, gradient: Tensor, moments: dict[str, Tensor], rate: float | Tensor) -> None:
    means, squares, steps = ([moments[name]] for name in (*_MOMENTS, "step"))
    adam(
        [parameter], [gradient], means, squares, [], steps, fused=True, amsgrad=False, maximize=False, lr=rate,
        beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0,
    )  # fmt: skip

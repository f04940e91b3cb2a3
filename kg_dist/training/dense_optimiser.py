"""Adam or SGD for the model's parameters, which every worker holds whole.

The classes of torch.optim import torch's compiler, which adds seconds to the start of every run, worker and trial.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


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

    @torch.no_grad()
    def step(self, rate: float, gradient_factor: float = 1) -> None:
        """Uses up the gradients."""
        for index, parameter in enumerate(self._parameters):
            if (gradient := parameter.grad) is None:
                continue
            parameter.grad = None
            if gradient_factor != 1:
                gradient *= gradient_factor
            if self._is_adaptive:
                self._adam(index, parameter, gradient, rate)
            else:
                parameter.sub_(gradient, alpha=rate)

    def _adam(self, index: int, parameter: Tensor, gradient: Tensor, rate: float) -> None:
        if index not in self.moments:
            self.moments[index] = {
                "step": parameter.new_zeros(()),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }
        steps, means, squares = ([self.moments[index][name]] for name in ("step", "exp_avg", "exp_avg_sq"))
        adam(
            [parameter], [gradient], means, squares, [], steps, fused=True, amsgrad=False, maximize=False, lr=rate,
            beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0,
        )  # fmt: skip

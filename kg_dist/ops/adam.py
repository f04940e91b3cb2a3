"""AdamW for the small networks that are fitted after training.

The classes of torch.optim import torch's compiler, which takes seconds.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam


class AdamW:
    """Its rate rises over the first steps, and falls to 0 over the second half of all."""

    def __init__(
        self,
        parameters: Sequence[Tensor],
        steps: int,
        rate: float,
        decay: float,
        beta2: float = 0.99,
        warm_up: int = 20,
    ) -> None:
        self._parameters = [each.requires_grad_() for each in parameters]
        self._means, self._squares = ([torch.zeros_like(each) for each in parameters] for _ in range(2))
        self._step_counts = [torch.zeros(()) for _ in parameters]
        self._rates = (rate * min(1, (step + 1) / warm_up, 2 * (1 - step / steps)) for step in range(steps))
        self._decay, self._beta2 = decay, beta2

    def step(self, loss: Tensor) -> None:
        gradients = [each.contiguous() for each in torch.autograd.grad(loss, self._parameters)]
        with torch.no_grad():
            adam(
                self._parameters, gradients, self._means, self._squares, [], self._step_counts, fused=True,
                lr=next(self._rates), beta1=0.9, beta2=self._beta2, eps=1e-8, weight_decay=self._decay,
                decoupled_weight_decay=True, amsgrad=False, maximize=False,
            )  # fmt: skip

"""A training step of fixed shapes that takes nothing from the host and gives nothing back, so a GPU can replay it."""

from contextlib import nullcontext

import torch
from torch import Tensor

from kg_dist.config.schema import Config
from kg_dist.distributed.fixed_exchange import FixedExchange
from kg_dist.distributed.gradients import summed_gradients
from kg_dist.sampling.batches import Batch
from kg_dist.training.step import Trainer


class FixedStep:
    """It equals `Trainer.step`. The step's number, its learning rate and the summed loss are tensors on the device.

    If an exchange overflows, it halts on all workers: that step and all later ones change nothing, until the host
    looks, makes room and repeats them.
    """

    def __init__(self, config: Config, trainer: Trainer, total_steps: int) -> None:
        self._options, self._trainer, self._total_steps = config.train, trainer, total_steps
        self.exchange, device = FixedExchange(trainer.table), trainer.group.device
        self.number = torch.zeros((), dtype=torch.int64, device=device)
        self.loss = torch.zeros((), dtype=torch.float64, device=device)
        self.is_halted = torch.zeros((), dtype=torch.bool, device=device)
        self.largest_request = torch.zeros_like(self.number)

    def __call__(self, batch: Batch) -> Tensor:
        """Collective. batch: of fixed shapes. Returns the positions of the rows that it moves unless it is halted."""
        assert batch.row_count is not None
        trainer, rate = self._trainer, self._rate()
        rows, route = self.exchange.fetch(batch.block.ids, batch.row_count)
        self.largest_request.clamp_(min=route.largest)
        self.is_halted |= route.largest > self.exchange.capacity
        loss = trainer.objective(rows.requires_grad_(), batch)
        loss.backward()
        assert rows.grad is not None
        with summed_gradients(trainer.model.parameters(), trainer.group):
            gradients = self.exchange.collect(route, rows.grad)
        if len(trainer.table.rows):
            trainer.kernels.update_rows(
                trainer.row_optimiser, route.positions.masked_fill(self.is_halted, -1), gradients, rate
            )
        matrices, optimiser = trainer.partly_trained, trainer.dense_optimiser
        with (
            optimiser.moving_only(matrices.values, matrices.entries_of(trainer.matrices_in_use(batch)))
            if matrices
            else nullcontext()
        ):
            optimiser.step(rate * self._options.relation_lr_factor, self.is_halted)
        trainer.model.constrain()
        self.loss += (loss.detach() * batch.triples_per_query).masked_fill(self.is_halted, 0)
        self.number += ~self.is_halted
        return route.positions

    def _rate(self) -> Tensor:
        """As `rate_factor`, times `train.lr`."""
        if not self._options.lr_decay:
            return self.loss.new_full((), self._options.lr, dtype=torch.float32)
        factor = (self._total_steps - self.number) / (self._total_steps * self._options.lr_decay)
        return factor.clamp(max=1) * self._options.lr

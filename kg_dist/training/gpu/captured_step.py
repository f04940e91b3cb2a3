"""Wraps the step from outside: gives it batches of fixed shapes in the same memory, and replays its CUDA graph."""

from collections.abc import Generator, Iterable

import torch
from torch import Tensor

from kg_dist.config.schema import Config
from kg_dist.distributed.transfer import copy_into, to_device
from kg_dist.ops.reference.row_update import RowOptimiser
from kg_dist.sampling.batches import Batch, BatchLoader
from kg_dist.sampling.prefetch import prefetched
from kg_dist.store.graph import PreparedGraph, WeightedTriples
from kg_dist.training.gpu.capture import Recorder, Work, checked_replay
from kg_dist.training.gpu.device_loader import DeviceLoader, StepTriples, can_draw_on_device
from kg_dist.training.gpu.padding import Capacities, padded
from kg_dist.training.step import Trainer

Inputs = StepTriples | Batch


class CapturedStep:
    """For one loader, one set of rows and one phase of training."""

    def __init__(
        self,
        config: Config,
        graph: PreparedGraph,
        trainer: Trainer,
        loader: BatchLoader,
        rows: RowOptimiser,
        record: Recorder,
        free_bytes: int,
    ) -> None:
        """free_bytes: what the neighbour lists may take on the device."""
        self._config, self._trainer, self._host, self._rows, self._record = config, trainer, loader, rows, record
        draws_itself = can_draw_on_device(config, loader.subgraph, free_bytes)
        self.loader = DeviceLoader(config, graph, loader) if draws_itself else None
        self._rate, self._loss = (torch.zeros((), device=loader.device) for _ in range(2))
        self._replay: tuple[Inputs, Work] | None = None

    def inputs(self, steps: Iterable[tuple[int, WeightedTriples]]) -> Generator[tuple[bool, Inputs], None, None]:
        """For each step: whether its batch is whole, and what it takes."""
        prepare, size = self.loader.sent if self.loader else self._padded, self._config.train.batch_size
        made = ((len(given.triples) == size, prepare(step, given)) for step, given in steps)
        return made if self.loader else prefetched(made)

    def __call__(self, given: tuple[bool, Inputs], rate: float) -> Tensor:
        """As `Trainer.step`, but the result lasts only until the next call. Raises `NotCaptured`."""
        is_whole, inputs = given
        self._rate.fill_(rate)
        if not is_whole:
            self._step(inputs)
            return self._loss
        if self._replay is None:
            check = self._loss, self._trainer, self._rows, self._record
            self._replay = inputs, checked_replay(lambda: self._step(inputs), lambda: self._positions(inputs), *check)
        buffers, replay = self._replay
        copy_into(buffers, inputs)
        replay()
        return self._loss

    def _step(self, inputs: Inputs) -> None:
        self._loss.copy_(self._trainer.step(self._batch(inputs), self._rate, self._rows))

    def _batch(self, inputs: Inputs) -> Batch:
        if isinstance(inputs, Batch):
            return inputs
        assert self.loader is not None
        return self.loader.batch(inputs)

    def _positions(self, inputs: Inputs) -> Tensor:
        positions = self._batch(inputs).row_positions
        assert positions is not None
        return positions

    def _padded(self, step: int, given: WeightedTriples) -> Inputs:
        batch, entity_count = self._host.on_host(given.triples, step, given.weights), self._host.subgraph.entity_count
        capacities = Capacities.for_queries(len(batch.anchors), self._config, entity_count, batch.refuted is not None)
        return to_device(padded(batch, capacities), self._host.device)

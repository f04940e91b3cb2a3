"""The two ways through an epoch: steps that the host plans one by one, or steps of fixed shapes that a GPU replays."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial

import torch
from torch import Tensor

from kg_dist.config.schema import Config
from kg_dist.core.hashing import Purpose, derived_seed
from kg_dist.distributed.transfer import copy_into, to_device
from kg_dist.ops.randomness import seeded
from kg_dist.sampling.batches import Batch
from kg_dist.sampling.prefetch import prefetched
from kg_dist.sampling.triples import shuffled_batches, steps_per_epoch
from kg_dist.store.graph import PreparedGraph, WeightedTriples
from kg_dist.training.diagnostics.memory import estimate
from kg_dist.training.gpu.capture import Recorder, Work, checked_replay, recorder_for
from kg_dist.training.gpu.device_loader import DeviceLoader, can_draw_on_device
from kg_dist.training.gpu.fixed_step import FixedStep
from kg_dist.training.gpu.padding import Capacities, padded
from kg_dist.training.step import Trainer

# Looking at the loss and the clock makes every worker and device wait, so it is not done at each step.
STEPS_BETWEEN_CHECKS = 16
# Of the GPU's memory that the model leaves, for the triples, and again for the neighbour lists.
_FRACTION_FOR_THE_GRAPH = 0.25

Checks = Generator[tuple[int, Tensor], None, None]
"""After every few steps: the steps taken in the whole run, and this worker's share of those few's summed loss."""
_Feed = Generator[tuple[int, Callable[[], Batch]], None, None]
"""For each step: its number of triples, and what gives its batch. Steps of one size have it in the same memory."""


def rate_factor(progress: float, decay_fraction: float) -> float:
    """1, then falling in a line to 0 over the last `decay_share` of training. `progress` runs from 0 to 1."""
    return min(1.0, (1 - progress) / decay_fraction) if decay_fraction else 1.0


class Epochs(ABC):
    def __init__(self, config: Config, graph: PreparedGraph, trainer: Trainer) -> None:
        self._config, self._graph, self._trainer = config, graph, trainer
        self._steps_per_epoch = steps_per_epoch(graph, config.train.batch_size)
        self.total_steps = config.train.epochs * self._steps_per_epoch

    @abstractmethod
    def train(self, epoch: int, step: int) -> Checks:
        """Collective. Trains the epoch, which the trainer has begun, from that step of the run on."""

    def close(self) -> None:  # noqa: B027
        """Frees what only training needs."""

    def _triples(self, epoch: int, step: int) -> Iterator[WeightedTriples]:
        batch_size, taken = self._config.train.batch_size, step % self._steps_per_epoch
        return shuffled_batches(self._graph, batch_size, self._config.seed, epoch, taken)

    def _is_check(self, step: int) -> bool:
        return not step % STEPS_BETWEEN_CHECKS or not step % self._steps_per_epoch


class PlannedEpochs(Epochs):
    def train(self, epoch: int, step: int) -> Checks:
        options, trainer = self._config.train, self._trainer
        loss = torch.zeros((), dtype=torch.float64, device=trainer.group.device)
        with closing(trainer.loader.batches(self._triples(epoch, step), step)) as batches:
            for batch in batches:
                loss += trainer.step(batch, options.lr * rate_factor(batch.step / self.total_steps, options.lr_decay))
                if self._is_check(batch.step + 1):
                    yield batch.step + 1, loss
                    loss = torch.zeros_like(loss)


class FixedShapeEpochs(Epochs):
    def __init__(
        self,
        config: Config,
        graph: PreparedGraph,
        trainer: Trainer,
        free_bytes: int,
        record: Recorder | None,
        warn: Callable[[str], None],
    ) -> None:
        """free_bytes: what the triples may take on the device, and the neighbour lists too. The same everywhere."""
        super().__init__(config, graph, trainer)
        self.step, self._record, self._warn = FixedStep(config, trainer, self.total_steps), record, warn
        draws_itself = can_draw_on_device(config, graph, trainer.loader, free_bytes)
        self.loader = DeviceLoader(config, graph, trainer.group, trainer.loader, free_bytes) if draws_itself else None
        self._buffers: dict[int, Batch] = {}
        self._replays: dict[int, Work] = {}
        self._phase, self._has_capacity = -1, trainer.group.size == 1

    def train(self, epoch: int, step: int) -> Checks:
        if (phase := self._trainer.model.scorer.training_phase_of(epoch)) != self._phase:
            self._phase, self._replays = phase, {}
        while step < epoch * self._steps_per_epoch:
            self.step.number.fill_(step)
            self.step.is_halted.fill_(False)
            with closing(self._feed(epoch, step)) as feed:
                for size, batch in feed:
                    self._run(size, batch, step)
                    if not self._is_check(step := step + 1):
                        continue
                    if self._trainer.group.size > 1 and self.step.is_halted.item():
                        step = int(self.step.number)
                        self._grow_capacity()
                        break
                    yield step, self.step.loss.clone()
                    self.step.loss.zero_()

    def close(self) -> None:
        """A CUDA graph that holds NCCL's work would also keep the process group from closing."""
        self._replays, self._buffers, self.loader = {}, {}, None

    def _feed(self, epoch: int, step: int) -> _Feed:
        if self.loader:
            with closing(self.loader.window.batch_sizes(epoch, step % self._steps_per_epoch)) as sizes:
                yield from ((size, partial(self.loader.batch, self.step.number, size)) for size in sizes)
            return
        with closing(
            prefetched(self._padded(*each) for each in enumerate(self._triples(epoch, step), step))
        ) as batches:
            for size, batch in batches:
                copy_into(self._buffers.setdefault(size, batch), batch)
                yield size, partial(self._buffers.__getitem__, size)

    def _padded(self, step: int, given: WeightedTriples) -> tuple[int, Batch]:
        batch = self._trainer.loader.on_host(given.triples, step, given.weights)
        capacities = Capacities.for_queries(len(batch.anchors), self._config, self._graph)
        return len(given.triples), to_device(padded(batch, capacities), self._trainer.group.device)

    def _run(self, size: int, batch: Callable[[], Batch], step: int) -> None:
        group = self._trainer.group
        if not self._has_capacity:
            first = batch()
            assert first.row_count is not None
            self.step.largest_request.copy_(self.step.exchange.fetch(first.block.ids, first.row_count)[1].largest)
            self._grow_capacity()
        if size not in self._replays:
            self._replays[size] = self._replay_of(lambda: self.step(batch()))
        # A replay takes its dropout from the generator's state at that moment, so a resumed run draws the same.
        with seeded(derived_seed(self._config.seed, Purpose.DROPOUT, step, group.rank), group.device):
            self._replays[size]()
        self._trainer.is_captured = self._record is not None

    def _grow_capacity(self) -> None:
        self.step.exchange.grow_capacity(int(self.step.largest_request))
        self._replays, self._has_capacity = {}, True

    def _replay_of(self, work: Callable[[], Tensor]) -> Work:
        if self._record is None:
            return work
        if not isinstance(replay := checked_replay(work, self.step, self._trainer, self._record), str):
            return replay
        self._warn(f"The captured GPU step {replay}. Training goes on without capture, which is slower.")
        self._record, self._replays = None, {}
        return work


def choose_epochs(config: Config, graph: PreparedGraph, trainer: Trainer, warn: Callable[[str], None]) -> Epochs:
    """Collective."""
    group = trainer.group
    if group.device.type != "cuda" or config.cluster.kernels == "eager":
        return PlannedEpochs(config, graph, trainer)
    # Who draws must not depend on what else runs on the card, so this does not ask for the memory that is free now.
    whole = (config.cluster.memory_gb or 0) * 1e9 or torch.cuda.get_device_properties(group.device).total_memory
    spare = whole / config.tune.trials_per_gpu - estimate(graph, config).per_worker(group.size)
    free_bytes = min(group.gather(int(_FRACTION_FOR_THE_GRAPH * spare)))
    return FixedShapeEpochs(config, graph, trainer, free_bytes, recorder_for(group), warn)

"""The steps of an epoch: on the whole graph, or round by round on its partitions."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kg_dist.config.schema import Config
from kg_dist.core.hashing import Purpose, derived_seed
from kg_dist.ops.checks import described
from kg_dist.ops.randomness import seeded
from kg_dist.ops.reference.row_update import RowOptimiser
from kg_dist.sampling.batches import BatchLoader
from kg_dist.sampling.triples import shuffled_batches, steps_per_epoch
from kg_dist.store.graph import PreparedGraph, WeightedTriples
from kg_dist.training.gpu.capture import NotCaptured, Recorder, cuda_graph
from kg_dist.training.gpu.captured_step import CapturedStep
from kg_dist.training.rounds import Round, Rounds
from kg_dist.training.step import Trainer

# Looking at the loss and the clock makes a GPU wait, so it is not done at each step.
STEPS_BETWEEN_CHECKS = 16
FEWEST_CAPTURED_STEPS = 64
"""In a round. Each round's step is captured and checked anew, since its rows lie elsewhere.

On an H100, that takes as long as some 40 steps save."""

Checks = Generator[tuple[int, Tensor], None, None]
"""Wherever a checkpoint could be written: the steps taken in the whole run, and this worker's loss since the last."""


def rate_factor(progress: float, decay_fraction: float) -> float:
    """1, then falling in a line to 0 over the last `decay_fraction` of training. `progress` runs from 0 to 1."""
    return min(1.0, (1 - progress) / decay_fraction) if decay_fraction else 1.0


def recorder_for(config: Config, device: torch.device) -> Recorder | None:
    return cuda_graph if device.type == "cuda" and config.cluster.captures else None


class Epochs:
    def __init__(
        self,
        config: Config,
        graph: PreparedGraph,
        trainer: Trainer,
        rounds: Rounds | None = None,
        warn: Callable[[str], None] = print,
        on_step: Callable[[int], None] = lambda step: None,
    ) -> None:
        """on_step: is given the run's steps now and then."""
        self._config, self._graph, self._trainer, self._rounds = config, graph, trainer, rounds
        self._warn, self._on_step, self._record = warn, on_step, recorder_for(config, trainer.group.device)
        self._steps_per_epoch = steps_per_epoch(graph, config.train.batch_size)
        self.total_steps = config.train.epochs * self._steps_per_epoch
        self._captured: CapturedStep | None = None
        self._phase = -1

    def train(self, epoch: int, step: int) -> Checks:
        """Collective. Trains the epoch, which the trainer has begun, from that step of the run on."""
        if (phase := self._trainer.model.scorer.training_phase_of(epoch)) != self._phase:
            self._phase, self._captured = phase, None
        return self._rounds.train(epoch, step, self._round) if self._rounds else self._whole_graph(epoch, step)

    def _whole_graph(self, epoch: int, first: int) -> Checks:
        config, trainer, last = self._config, self._trainer, epoch * self._steps_per_epoch
        size, is_gpu = config.train.batch_size, trainer.group.device.type != "cpu"

        def batches_from(taken: int) -> Iterator[WeightedTriples]:
            skip = first % self._steps_per_epoch + taken
            return shuffled_batches(self._graph, size, config.seed, epoch, skip, read_ahead=is_gpu)

        total = self._no_loss()
        steps = self._steps(range(first, last), batches_from, trainer.loader, trainer.row_optimiser, may_capture=True)
        with closing(steps):
            for step, loss in enumerate(steps, first + 1):
                total += loss
                if not step % STEPS_BETWEEN_CHECKS or step == last:
                    yield step, total
                    total = self._no_loss()

    def _round(self, current: Round, rows: RowOptimiser) -> Tensor:
        numbers, batches, loader, _, end = current
        total, may_capture = self._no_loss(), len(numbers) >= FEWEST_CAPTURED_STEPS
        if loader:
            losses = self._steps(numbers, lambda taken: iter(batches[taken:]), loader, rows, may_capture)
            for taken, loss in enumerate(losses):
                total += loss
                if taken % STEPS_BETWEEN_CHECKS == STEPS_BETWEEN_CHECKS - 1:
                    self._on_step(min(numbers[taken], end))
        self._captured = None
        return total

    def _steps(
        self,
        numbers: range,
        batches_from: Callable[[int], Iterator[WeightedTriples]],
        loader: BatchLoader,
        rows: RowOptimiser,
        may_capture: bool,
    ) -> Generator[Tensor, None, None]:
        """Each step's loss. batches_from: gives the triples of those after the first so many."""
        config, trainer, taken = self._config, self._trainer, 0
        while taken < len(numbers):
            numbered = zip(numbers[taken:], batches_from(taken), strict=True)
            try:
                captured = self._captured_step(loader, rows) if may_capture else None
                trainer.is_captured = captured is not None
                step: Callable[[Any, float], Tensor] = captured or partial(trainer.step, local=rows)
                inputs: Generator[Any, None, None] = captured.inputs(numbered) if captured else loader.batches(numbered)
                with closing(inputs):
                    for number, given in zip(numbers[taken:], inputs, strict=True):
                        # A replay takes its dropout from the generator's state too, so a resumed run draws the same.
                        with seeded(derived_seed(config.seed, Purpose.DROPOUT, number, 0), loader.device):
                            loss = step(given, self._rate(number))
                        taken += 1
                        yield loss
            except NotCaptured as fault:
                self._warn(f"The captured GPU step {fault}. Training goes on without capture, which is slower.")
                self._record = self._captured = None

    def _captured_step(self, loader: BatchLoader, rows: RowOptimiser) -> CapturedStep | None:
        if self._record and not self._captured:
            trainer, free_bytes = self._trainer, self._trainer.placement.spare_bytes // 2
            try:
                self._captured = CapturedStep(
                    self._config, self._graph, trainer, loader, rows, self._record, free_bytes
                )
            except torch.OutOfMemoryError as failure:
                raise NotCaptured(described(failure)) from None
        return self._captured

    def _rate(self, number: int) -> float:
        """The last round's numbers may run past the end, since its batches are not whole."""
        options = self._config.train
        return options.lr * rate_factor(min(number, self.total_steps - 1) / self.total_steps, options.lr_decay)

    def _no_loss(self) -> Tensor:
        return torch.zeros((), dtype=torch.float64, device=self._trainer.group.device)

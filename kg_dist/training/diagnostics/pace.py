"""How fast steps run in training, and how much of that time a GPU works."""

import time
from collections.abc import Iterator
from contextlib import closing
from itertools import count, islice
from typing import NamedTuple

from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from kg_dist.config.schema import Config
from kg_dist.sampling.triples import steps_per_epoch
from kg_dist.store.graph import PreparedGraph
from kg_dist.training.epochs import Epochs
from kg_dist.training.step import Trainer

CHECKS = 16


class Pace(NamedTuple):
    step_seconds: float
    triples_per_second: float
    busy_fraction: float | None
    """None on a CPU."""

    def __str__(self) -> str:
        busy = "" if self.busy_fraction is None else f"; the GPU is busy for {self.busy_fraction:.0%} of it"
        return f"{1000 * self.step_seconds:.2f} ms, {self.triples_per_second:,.0f} triples/s{busy}"


def measure_pace(config: Config, graph: PreparedGraph, trainer: Trainer, epochs: Epochs) -> Pace:
    """Trains the trainer on, as in its last epoch. A first stretch warms up, and the profiler gets one of its own."""
    last, per_epoch = config.train.epochs, steps_per_epoch(graph, config.train.batch_size)
    trainer.begin_epoch(last)

    def steps_between_checks() -> Iterator[int]:
        for _ in count():
            before = (last - 1) * per_epoch
            with closing(epochs.train(last, before)) as checks:
                for step, loss in checks:
                    loss.item()
                    yield step - before
                    before = step

    stream = steps_between_checks()
    sum(islice(stream, CHECKS))
    started = time.perf_counter()
    steps = sum(islice(stream, CHECKS))
    seconds, busy = (time.perf_counter() - started) / steps, None
    if trainer.group.device.type == "cuda":
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            steps = sum(islice(stream, CHECKS))
        on_gpu = (event for event in profiler.events() if event.device_type == DeviceType.CUDA)
        busy = sum(event.device_time for event in on_gpu) / 1e6 / steps / seconds
    return Pace(seconds, graph.triple_count("train") / per_epoch / seconds, busy)

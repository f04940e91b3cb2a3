"""Rounds: each worker copies the rows of a partition, trains on it alone, and then all changes are merged."""

import math
from collections.abc import Callable, Generator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from kg_dist.config.schema import Config
from kg_dist.core.paths import AnyPath
from kg_dist.distributed.group import CPU, Group
from kg_dist.distributed.row_copies import RowCopy
from kg_dist.distributed.shared_weights import DataParallel, SharedWeights
from kg_dist.graph.options import lists_needed
from kg_dist.ops.reference.row_update import RowOptimiser
from kg_dist.preparation.stars import write_stars
from kg_dist.sampling.batches import BatchLoader
from kg_dist.sampling.partitions import read_partition
from kg_dist.sampling.prefetch import Background
from kg_dist.sampling.subgraphs import Subgraph
from kg_dist.sampling.triples import steps_per_epoch
from kg_dist.store.graph import STARS, PreparedGraph, WeightedTriples, shard_range
from kg_dist.store.stars import Stars
from kg_dist.training.diagnostics.memory import MOST_STEPS, row_bytes
from kg_dist.training.step import Trainer

MOST_ROUNDS, TRIPLES_PER_ENTITY = 2, 2
"""In an epoch, and in a partition. More rounds train better, but a row must serve some triples to be worth fetching."""
# Beside a row: its id, its list, its weight as a negative, and the arrays that a partition is put together from.
_BYTES_BESIDE_A_ROW, _BYTES_PER_TRIPLE = 60, 100


class Round(NamedTuple):
    """One worker's part."""

    steps: range
    """The numbers of its batches. A run's steps count the batches of all workers."""
    batches: list[WeightedTriples]
    loader: BatchLoader | None
    """None if there are too few triples for it to have any."""
    rows: RowCopy
    end: int
    """The run's steps after it."""


TakeSteps = Callable[[Round, RowOptimiser], Tensor]
"""Trains those rows, which are on the device, on the round's batches. Returns the summed loss."""


def open_stars(config: Config, graph: PreparedGraph, scratch: AnyPath, group: Group) -> Stars:
    """Collective. The graph's own, or if those lack what the run needs, some that the workers write now."""
    lists, own = lists_needed(graph, config), scratch / STARS
    for folder in (graph.folder / STARS, own):
        if all(group.gather(bool(stars := Stars.open(folder, graph, lists)))) and stars:
            return stars
    write_stars(graph, lists, own, lambda title, task, items: group.divided(task, items), group.is_rank_zero)
    group.wait_for_all()
    stars = Stars.open(own, graph, lists)
    assert stars is not None
    return stars


def steps_per_round(config: Config, graph: PreparedGraph, stars: Stars, workers: int, spare_bytes: int) -> int:
    """On each worker."""
    size, row = config.train.batch_size, row_bytes(config) + _BYTES_BESIDE_A_ROW
    triples = graph.triple_count("train") / workers
    rounds = min(MOST_ROUNDS, int(triples / (TRIPLES_PER_ENTITY * graph.entity_count))) if workers > 1 else 1
    # The next round's partition is held too.
    room, rows = spare_bytes / 2, stars.rows_per_triple(lists_needed(graph, config).longest)
    fitting = max(room / (rows * row + _BYTES_PER_TRIPLE), (room - graph.entity_count * row) / _BYTES_PER_TRIPLE)
    steps = math.ceil(triples / size)
    rounds = max(rounds, math.ceil(steps / min(MOST_STEPS, max(1, fitting // size))))
    return math.ceil(steps / rounds)


class Rounds:
    """Collective."""

    def __init__(
        self,
        config: Config,
        graph: PreparedGraph,
        trainer: Trainer,
        stars: Stars,
        data_parallel: DataParallel = DistributedDataParallel,
    ) -> None:
        self._config, self._graph, self._trainer, self._stars = config, graph, trainer, stars
        self._group, self._steps_per_epoch = trainer.group, steps_per_epoch(graph, config.train.batch_size)
        self.length = steps_per_round(config, graph, stars, self._group.size, trainer.placement.spare_bytes)
        self._weights = SharedWeights(trainer.model, self._group, data_parallel) if self._group.size > 1 else None
        self._background = Background()

    def train(self, epoch: int, step: int, take_steps: TakeSteps) -> Generator[tuple[int, Tensor], None, None]:
        """The epoch from that step on. After each round: the run's steps, and this worker's summed loss in it."""
        coming = self._planned(epoch, step, None)
        while current := coming:
            current.rows.fetch()
            if self._weights:
                self._weights.begin_round()
            # No step talks to another worker, so meanwhile the other thread has the connections to itself.
            planning = self._background.submit(partial(self._planned, epoch, current.end, current))
            trained = _moved(current.rows.rows, self._group.device)
            loss = take_steps(current, trained)
            coming, current.rows.rows = planning.result(), _moved(trained, CPU)
            current.rows.merge()
            if self._weights:
                self._weights.merge()
                self._trainer.model.constrain()
            step = current.end
            del current, trained, planning
            yield step, loss

    def _planned(self, epoch: int, step: int, before: Round | None) -> Round | None:
        """The round that starts at that step, with the rows that the one before leaves alone."""
        config, graph, group, size = self._config, self._graph, self._group, self._config.train.batch_size
        if step == (last := epoch * self._steps_per_epoch):
            return None
        end = min(last, step + group.size * self.length)
        first = (step - last + self._steps_per_epoch) * size
        count = min((end - step) * size, graph.triple_count("train") - first)
        start, stop = (first + bound for bound in shard_range(count, group.rank, group.size))
        ids, batches, loader = np.empty(0, np.int64), [], None
        if start < stop:
            partition = read_partition(self._stars, lists_needed(graph, config), config.seed, epoch, start, stop)
            batches = [partition.triples.take(slice(at, at + size)) for at in range(0, stop - start, size)]
            ids, loader = partition.ids, self._trainer.loader_of(Subgraph.of_partition(config, graph, partition))
        rows = RowCopy(self._trainer.table, self._trainer.row_optimiser, torch.from_numpy(ids))
        if before:
            rows.fetch_beside(before.rows)
        steps = range(step + group.rank, step + group.size * len(batches), group.size)
        return Round(steps, batches, loader, rows, end)


def _moved(rows: RowOptimiser, device: torch.device) -> RowOptimiser:
    mean_squares = None if rows.mean_squares is None else rows.mean_squares.to(device)
    return RowOptimiser(rows.rows.to(device), mean_squares, rows.is_bounded)

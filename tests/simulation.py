"""Training in rounds, played through by one process. It has its own schedule, copies and merging."""

import numpy as np
import torch

from kg_dist.core.hashing import Purpose, derived_seed
from kg_dist.distributed.group import Group
from kg_dist.graph.options import lists_needed
from kg_dist.ops.randomness import seeded
from kg_dist.ops.reference.row_update import RowOptimiser
from kg_dist.sampling.partitions import read_partition
from kg_dist.sampling.subgraphs import Subgraph
from kg_dist.training.rounds import open_stars
from kg_dist.training.step import Trainer
from kg_dist.training.warm_start import warm_start


def adasum(changes):
    """changes: [workers, rows, n]"""
    total = changes.double().sum(dim=0)
    factors = changes.double().square().sum(dim=(0, 2)) / total.square().sum(dim=1).clamp(min=1e-300)
    return (total * factors.clamp(max=1)[:, None]).float()


def simulate(config, graph, workers, steps_per_round, scratch):
    """Returns the first worker's trainer at the end, and each epoch's summed loss."""
    trainers = [Trainer(config, graph, Group()) for _ in range(workers)]
    first, stars, size = trainers[0], open_stars(config, graph, scratch, Group()), config.train.batch_size
    first.initialise()
    if config.train.init_from:
        warm_start(first, config, graph)
    count, losses = graph.triple_count("train"), []
    per_epoch = -(-count // size)
    total = per_epoch * config.train.epochs

    def train(trainer, epoch, start, stop, number):
        rows, squares, is_bounded = first.row_optimiser
        own = RowOptimiser(rows.clone(), None if squares is None else squares.clone(), is_bounded)
        if start < stop:
            partition = read_partition(stars, lists_needed(graph, config), config.seed, epoch, start, stop)
            loader = trainer.loader_of(Subgraph.of_partition(config, graph, partition))
        for at in range(0, stop - start, size):
            triples, weights = partition.triples.take(slice(at, at + size))
            # By their ids in the whole graph, the rows are trained where they lie in this worker's whole table.
            batch = loader.batch(triples, number, weights)._replace(row_positions=None)
            left = 1 - min(number, total - 1) / total
            rate = config.train.lr * (min(1, left / config.train.lr_decay) if config.train.lr_decay else 1)
            with seeded(derived_seed(config.seed, Purpose.DROPOUT, number, 0), torch.device("cpu")):
                losses[-1] += trainer.step(batch, rate, own).item()
            number += workers
        return own

    for epoch in range(1, config.train.epochs + 1):
        losses.append(0.0)
        for done in range(0, count, workers * steps_per_round * size):
            before = {name: values.clone() for name, values in first.model.state_dict().items()}
            bounds = done + min(workers * steps_per_round * size, count - done) * np.arange(workers + 1) // workers
            tables = []
            for rank, trainer in enumerate(trainers):
                trainer.model.load_state_dict(before)
                trainer.begin_epoch(epoch)
                number = (epoch - 1) * per_epoch + done // size + rank
                tables.append(train(trainer, epoch, int(bounds[rank]), int(bounds[rank + 1]), number))
            merge(first, [trainer.model for trainer in trainers], before, tables)
    return first, losses


@torch.no_grad()
def merge(first, models, before, tables):
    rows, squares, is_bounded = first.row_optimiser
    rows += adasum(torch.stack([table.rows - rows for table in tables]))
    if is_bounded:
        rows /= rows.norm(dim=1, keepdim=True).clamp(min=1)
    if squares is not None:
        each = torch.stack([table.mean_squares for table in tables])
        means = each.where(each != squares, torch.nan).nanmean(dim=0)
        squares.copy_(squares.where(means.isnan(), means))
    for name, weights in first.model.named_parameters():
        changes = torch.stack([model.get_parameter(name) - before[name] for model in models])
        by_row = changes.reshape(len(models), len(weights) if weights.dim() > 1 else 1, -1)
        weights.copy_(before[name] + adasum(by_row).view_as(weights))
    first.model.constrain()

"""Batches of training triples, streamed from their partitions."""

import math
from collections.abc import Iterator

import numpy as np

from kg_dist.core.hashing import Purpose, generator
from kg_dist.store.graph import PreparedGraph, WeightedTriples, shard_range


def steps_per_epoch(graph: PreparedGraph, batch_size: int) -> int:
    return math.ceil(graph.triple_count("train") / batch_size)


def partition_order(graph: PreparedGraph, seed: int, epoch: int) -> list[int]:
    return generator(seed, Purpose.SHUFFLE, epoch).permutation(graph.partitions).tolist()


def shuffled_batches(
    graph: PreparedGraph, batch_size: int, seed: int, epoch: int, skip: int = 0
) -> Iterator[WeightedTriples]:
    """Every training triple once, in whole batches but for the last; the same on every worker.

    Partitions are random samples, so it is enough to shuffle their order and each one's rows.
    skip: batches to leave out. The partitions that hold only those are not read.
    """
    waiting, to_pass = None, skip * batch_size
    for part in partition_order(graph, seed, epoch):
        first, stop = shard_range(graph.triple_count("train"), part, graph.partitions)
        if to_pass >= stop - first:
            to_pass -= stop - first
            continue
        order = generator(seed, Purpose.SHUFFLE, epoch, 1 + part).permutation(stop - first)
        waiting, to_pass = _joined(waiting, graph.training_part(part).take(order[to_pass:])), 0
        while len(waiting.triples) >= batch_size:
            yield waiting.take(slice(batch_size))
            waiting = waiting.take(slice(batch_size, None))
    if waiting and len(waiting.triples):
        yield waiting


def _joined(first: WeightedTriples | None, second: WeightedTriples) -> WeightedTriples:
    if first is None:
        return second
    weights = None if first.weights is None or second.weights is None else np.append(first.weights, second.weights)
    return WeightedTriples(np.concatenate([first.triples, second.triples]), weights)

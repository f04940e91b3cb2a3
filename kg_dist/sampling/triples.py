"""Batches of the whole graph's training triples, streamed from their files."""

import math
from collections.abc import Iterator

import numpy as np

from kg_dist.core.hashing import Purpose, generator
from kg_dist.sampling.prefetch import prefetched
from kg_dist.store.graph import PreparedGraph, WeightedTriples, shard_range


def steps_per_epoch(graph: PreparedGraph, batch_size: int) -> int:
    return math.ceil(graph.triple_count("train") / batch_size)


def shuffled_batches(
    graph: PreparedGraph, batch_size: int, seed: int, epoch: int, skip: int = 0, read_ahead: bool = False
) -> Iterator[WeightedTriples]:
    """Every training triple once, in whole batches but for the last.

    The stored parts are random samples, so it is enough to shuffle their order and each one's rows.
    skip: batches to leave out. The parts that hold only those are not read. read_ahead: in another thread.
    """
    waiting, parts = None, _shuffled_parts(graph, seed, epoch, skip * batch_size)
    for part in prefetched(parts) if read_ahead else parts:
        waiting = _joined(waiting, part)
        while len(waiting.triples) >= batch_size:
            yield waiting.take(slice(batch_size))
            waiting = waiting.take(slice(batch_size, None))
    if waiting and len(waiting.triples):
        yield waiting


def _shuffled_parts(graph: PreparedGraph, seed: int, epoch: int, to_pass: int) -> Iterator[WeightedTriples]:
    for part in generator(seed, Purpose.SHUFFLE, epoch).permutation(graph.partitions).tolist():
        first, stop = shard_range(graph.triple_count("train"), part, graph.partitions)
        if to_pass < stop - first:
            order = generator(seed, Purpose.SHUFFLE, epoch, 1 + part).permutation(stop - first)
            yield graph.training_part(part).take(order[to_pass:])
        to_pass = max(0, to_pass - (stop - first))


def _joined(first: WeightedTriples | None, second: WeightedTriples) -> WeightedTriples:
    if first is None:
        return second
    weights = None if first.weights is None or second.weights is None else np.append(first.weights, second.weights)
    return WeightedTriples(np.concatenate([first.triples, second.triples]), weights)
